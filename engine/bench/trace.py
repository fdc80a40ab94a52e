"""Records when the host and the device worked on each step, from the device's own events."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from engine.loop.pipeline import Pipeline
from engine.loop.step import Step

Stamp = Callable[[], float]  # the time on the host's clock, once the device has got there

_HOST = {"_launch": "launch", "_commit": "commit", "_finalize": "finalize"}
_DEVICE = {"_encode_tiles": "vision", "_encode_patches": "vision", "_project": "vision"}
_DEVICE |= {"_forward": "forward", "_restore": "forward", "_save": "forward"}
_DEVICE |= {"_sample": "sample", "_sample_yes_no": "sample"}


class Span(NamedTuple):
    on_device: bool
    name: str
    start: float  # seconds
    end: float


@dataclass
class TracedStep:
    rows: int  # 0 unless all of them decode
    zombies: int
    spans: list[Span]

    def seconds(self, *names: str) -> float:
        return sum(span.end - span.start for span in self.spans if span.name in names)


@contextmanager
def tracing(pipeline: Pipeline) -> Iterator[list[TracedStep]]:
    """Traces the steps that run in the block. The list is filled on leaving, when the loop must be idle."""
    runner, stamp = pipeline.runner, _device_clock(pipeline)
    stamps: dict[Step, list[tuple[bool, str, Stamp, Stamp]]] = {}
    zombies: dict[Step, int] = {}
    passes: list[tuple[bool, str, Stamp, Stamp]] = []  # of the host's present phase

    def on_host(phase: Callable[..., Any], name: str) -> Callable[..., Any]:
        def timed(*slot: Any) -> Any:
            step = slot[0].step if slot else None
            if step and name == "commit":
                zombies[step] = sum(sample.sequence.finalized for sample in step.samples)
            start, launched, end = time.perf_counter(), phase(*slot), time.perf_counter()
            if step := step or (launched and launched.step):
                stamps.setdefault(step, []).extend([(False, name, lambda: start, lambda: end), *passes])
            passes.clear()
            return launched

        return timed

    def on_device(run: Callable[..., Any], name: str) -> Callable[..., Any]:
        def timed(*arguments: Any) -> None:
            start = stamp()
            run(*arguments)
            passes.append((True, name, start, stamp()))

        return timed

    wrapped: list[tuple[Any, ...]] = [(pipeline, method, on_host, name) for method, name in _HOST.items()]
    wrapped += [(getattr(runner, sized), "run", on_device, name) for sized, name in _DEVICE.items()]
    for owner, method, wrap, name in wrapped:
        setattr(owner, method, wrap(getattr(owner, method), name))
    steps: list[TracedStep] = []
    try:
        yield steps
    finally:
        for owner, method, _, _ in wrapped:
            delattr(owner, method)
    for step, own in stamps.items():
        only_decodes = step.tokens == len(step.segments) == len(step.samples)
        spans = [Span(device, name, start(), end()) for device, name, start, end in own]
        steps.append(TracedStep(step.tokens * only_decodes, zombies[step], spans))


def _device_clock(pipeline: Pipeline) -> Callable[[], Stamp]:
    device = pipeline.runner._device
    if device.torch_device.type != "cuda":
        wait = torch.get_device_module(device.torch_device).synchronize

        def queued() -> Stamp:
            reached: list[float] = []
            device.compute.run(wait)
            device.compute.run(lambda: reached.append(time.perf_counter()))
            return lambda: reached[0]

        return queued

    def record() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        device.compute.run(event.record)
        return event

    origin = record()
    origin.synchronize()
    origin_seconds = time.perf_counter()

    def recorded() -> Stamp:
        event = record()
        return lambda: float(origin_seconds + origin.elapsed_time(event) / 1e3)

    return recorded
