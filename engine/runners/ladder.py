"""Starts the loop on the fastest kernels that work here, falling back a step at a time."""

import gc
from collections.abc import Callable
from dataclasses import replace

import torch

from engine.config import EngineConfig, LoadError
from engine.devices.base import Device, is_out_of_memory
from engine.devices.choose import KernelChoice
from engine.errors import cause
from engine.kernels.fused import SwitchableOps, TorchOps
from engine.kernels.probe import ProbedOps
from engine.loop.pipeline import Pipeline
from engine.models.base import Model
from engine.models.family import LoadedModel
from engine.runners.hardware import Hardware

_DIVISORS = (1, 4, 16)  # of a step's largest size, tried in turn while the device's memory runs out


def start_pipeline(
    config: EngineConfig,
    loaded: LoadedModel,
    ops: SwitchableOps,
    hardware: Hardware,
    device: Device,
    report: Callable[[str], None],
) -> Pipeline:
    """Returns a running loop, or raises LoadError.

    `ops` are those that the model was loaded with. `report` gets a sentence for each fallback, also for a
    later one.
    """
    if config.exact or (config.reused_tiles is None and not loaded.is_measured):
        config = replace(config, reused_tiles=0)
    choices = hardware.kernels(device.torch_device, loaded.products, eager=config.eager)
    for choice in choices:
        for divisor in _DIVISORS:
            device.release_memory()  # what the loading or a failed try has left would count as in use
            try:
                return _start(config, loaded.model, ops, hardware, device, choice, divisor, report)
            except Exception as error:  # a compiler, a driver and an allocator each fail in their own way
                reason, is_memory = cause(error), is_out_of_memory(error)
            gc.collect()  # the failed pipeline's tensors are held by cycles
            if not is_memory or divisor == _DIVISORS[-1]:
                break
            report(f"The device's memory ran out with {choice.name}, so steps are made smaller: {reason}")
        if choice is not choices[-1]:
            report(f"The engine cannot use {choice.name}: {reason}")
    raise LoadError(f"cannot run the model on {device.torch_device}, even with {choice.name}: {reason}")


def _start(
    config: EngineConfig,
    model: Model,
    ops: SwitchableOps,
    hardware: Hardware,
    device: Device,
    choice: KernelChoice,
    divisor: int,
    report: Callable[[str], None],
) -> Pipeline:
    """Builds the loop on one choice of kernels, checks them against torch's own, and captures graphs."""
    place, shape = device.torch_device, model.shape
    kernels = choice.make(shape)
    is_reference = place.type == "cpu" and not device.has_graphs and kernels.attention.name == "torch"
    is_reference &= type(kernels.ops) is TorchOps
    if not is_reference:
        hardware.probe(kernels, shape, place)
    pipeline = Pipeline(
        model,
        replace(kernels, ops=ops),
        device,
        hardware.capacity(place, shape, config, divisor, kernels),
        overlap=config.pipeline,
        target_ms=config.target_ms,
        graphs=choice.graphs,
    )
    if not is_reference:
        ops.use(ProbedOps(kernels.ops))
        with torch.inference_mode():
            # The largest steps show that a GPU's memory is enough. On a CPU they would take many seconds.
            pipeline.runner.warm_up("largest" if place.type != "cpu" or device.has_graphs else "least")
    ops.use(kernels.ops)
    pipeline.runner.graphs.on_failure = report
    with torch.inference_mode():
        # Graphs have scratch memory of their own. The warm-up's is kept beside it on purpose: every other
        # size first runs directly, and a lack of memory then would fail the requests in flight.
        pipeline.runner.graphs.capture_wanted(must_fit=divisor != _DIVISORS[-1])
    return pipeline
