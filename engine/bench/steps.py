"""Derives from a trace the parts of a step, the device's idle share and the time that zombies take."""

from itertools import pairwise
from statistics import median

from engine.bench.report import StepParts
from engine.bench.trace import TracedStep, tracing
from engine.bench.video import cold_picture, forget_cold
from engine.request import Branch, Pixels, Request
from engine.runners.engine import Engine

_DEVICE_PARTS = ("vision", "forward", "sample")


def trace_answers(engine: Engine, tiles: list[Pixels], prompt: str, tokens: int) -> list[TracedStep]:
    """Traces a batch of answers. Each is ended by cancelling, since a known limit would make no zombie."""
    pipeline = engine._pipeline
    with tracing(pipeline) as steps:
        for number, tile in enumerate(tiles):
            branch = Branch(prompt, max_tokens=2 * tokens, ignore_eos=True)
            engine.submit(Request([cold_picture(engine, number, tile)], [branch]))
        while engine.busy:
            engine.tick()
            for request, branches in list(pipeline.open.items()):
                if len(branches[0].output) >= tokens:
                    engine.cancel(request)
    forget_cold(engine, len(tiles))
    return steps


def step_parts(mode: str, frames: int, steps: list[TracedStep]) -> StepParts:
    rows = max(step.rows for step in steps)
    full = [step for step in steps if step.rows == rows]
    starts = [next(span.start for span in step.spans if span.name == "forward") for step in full]
    busy = sum(step.seconds(*_DEVICE_PARTS) for step in full[:-1])
    wasted = sum(step.seconds("forward", "sample") * step.zombies / step.rows for step in steps if step.rows)
    return StepParts(
        mode=mode,
        rows=rows,
        vision_ms=1e3 * sum(step.seconds("vision") for step in steps) / frames,
        prefill_ms=1e3 * sum(step.seconds("forward", "sample") for step in steps if not step.rows) / frames,
        decode_ms=1e3 * median(later - earlier for earlier, later in pairwise(starts)),
        forward_ms=1e3 * median(step.seconds("forward") for step in full),
        sample_ms=1e3 * median(step.seconds("sample") for step in full),
        host_ms=1e3 * median(step.seconds("launch", "finalize") for step in full),
        idle_share=1 - busy / (starts[-1] - starts[0]),
        zombie_share=wasted / sum(step.seconds(*_DEVICE_PARTS) for step in steps),
    )
