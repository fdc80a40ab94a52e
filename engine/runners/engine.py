"""The engine as a library: load a model, submit requests, tick."""

import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import torch

from engine.config import EngineConfig, EngineInfo, Progress
from engine.devices.arithmetic import choose_products
from engine.devices.choose import unused_gpu
from engine.events import Event, Result, Usage
from engine.kernels.fused import SwitchableOps
from engine.loop.compiling import CompilingRequests
from engine.loop.intake import Intake
from engine.models.loading import load_model
from engine.request import Request
from engine.runners.hardware import Hardware
from engine.runners.ladder import start_pipeline

log = logging.getLogger(__name__)


class Engine:
    """A vision-language model and the loop that runs it. Raises LoadError if it cannot start.

    It is not thread-safe: one thread submits, cancels and ticks.
    """

    def __init__(
        self,
        config: EngineConfig | None = None,
        *,
        on_progress: Callable[[Progress], None] | None = None,
        hardware: Hardware | None = None,
    ) -> None:
        config, hardware = config or EngineConfig(), hardware or Hardware()
        device = hardware.device(config.device)
        place = device.torch_device
        self._fallbacks: list[str] = []
        if sentence := unused_gpu(config.device):
            self._fall_back(sentence)
        ops, products_for = SwitchableOps(), partial(choose_products, config, place, self._fall_back)
        report = on_progress or (lambda _: None)
        loaded = load_model(config, place, products_for, ops, report, hardware.random_weights)
        shape, tiling = loaded.model.shape, loaded.tiling
        self._pipeline = start_pipeline(config, loaded, ops, hardware, device, self._fall_back)
        capacity = self._pipeline.capacity
        shortcuts = {
            "fast_resize": not config.exact,
            **dict.fromkeys(loaded.products.shortcuts, True),
            "patch_reuse": capacity.reused_tiles,
            "token_reuse": capacity.kept_columns,
            "free_answers": capacity.reused_tiles,
        }
        self.info = EngineInfo(
            model=config.model,
            device=str(place),
            dtype=str(shape.dtype).removeprefix("torch."),
            kernels=self._pipeline.kernels.attention.name,
            graphs=self._pipeline.runner.graphs.enabled,
            fallbacks=tuple(self._fallbacks),
            shortcuts=tuple(name for name, is_used in shortcuts.items() if is_used),
            draft=config.draft,
            pipeline=config.pipeline,
            random_weights=config.random_weights,
            tile=shape.tile,
            tiles=config.tiles,
            tiling=tiling,
            context=shape.context,
            kv_tokens=capacity.pages,
            locates=bool(loaded.model.regions or loaded.region_format),
            one_picture=shape.bidirectional_image,
            reads_only_english=loaded.reads_only_english,
        )
        self._loaded = loaded
        self._all_threads: int | None = None  # torch's, while the engine runs on fewer
        self._intake = Intake(loaded, self.info)
        self._compiling = CompilingRequests()
        self._pipeline.runner.graphs.on_failure = self._lose_graphs

    def _fall_back(self, sentence: str) -> None:
        log.warning("%s", sentence)
        self._fallbacks.append(sentence)

    def _lose_graphs(self, sentence: str) -> None:
        self._fall_back(sentence)
        self.info = replace(self.info, graphs=False, fallbacks=tuple(self._fallbacks))

    def warm_up(self) -> None:
        """Captures the graphs of every size now. Otherwise each is captured after its first use."""
        runner = self._pipeline.runner
        if runner.graphs.enabled:
            with torch.inference_mode():
                runner.warm_up("all")
                runner.graphs.capture_wanted()

    @property
    def busy(self) -> bool:
        """Whether `tick` has work to do."""
        return self._pipeline.busy or bool(self._compiling.held)

    @property
    def credits(self) -> int:
        """How many more requests it wants now. More are accepted, but wait in a queue."""
        return self._pipeline.credits

    @property
    def fault(self) -> str | None:
        """Why the device failed, if it did. From then on every request fails."""
        return self._pipeline.fault

    @property
    def usage(self) -> Usage:
        """What the last tick did."""
        return self._pipeline.usage

    def submit(self, request: Request) -> None:
        """Queues a request. Bad input comes back as results with `finish="error"`.

        Leave the request's pixels unchanged until its results are out.
        """
        if request.id in self._pipeline.open or request.id in self._compiling.held:
            raise ValueError(f"the request {request.id!r} is still running")
        if not self._compiling.hold(request, self._intake.compile_schemas(request)):
            self._start(request)

    def _start(self, request: Request, cancelled: Collection[int] = ()) -> None:
        branches = [branch for branch in range(len(request.branches)) if branch not in cancelled]
        owner = None if request.owner is None else self._pipeline.planner.owners.named(request.owner)
        try:
            prefix, own_tokens = self._intake.prefix(request, owner)
        except ValueError as error:
            for branch in branches:
                self._refuse(request, branch, error)
            return
        self._pipeline.planner.pictures.detect_unchanged(prefix)
        for branch in branches:
            try:
                self._pipeline.submit(self._intake.sequence(request, branch, prefix, own_tokens[branch]))
            except ValueError as error:
                self._refuse(request, branch, error)

    def _refuse(self, request: Request, branch: int, error: ValueError) -> None:
        self._pipeline.events.append(
            Result(request=request.id, branch=branch, finish="error", error=str(error))
        )

    def cancel(self, request: str, branch: int | None = None) -> None:
        """Ends one branch, or all, with `finish="cancelled"`. Does nothing to what has already ended."""
        for index in self._compiling.cancel(request, branch):
            self._pipeline.events.append(Result(request=request, branch=index, finish="cancelled"))
        self._pipeline.cancel(request, branch)

    def forget(self, stream: str) -> None:
        """Drops what is kept of a stream's pictures."""
        self._pipeline.planner.pictures.tracker.forget(stream)

    def share_cores(self, is_shared: bool) -> None:
        """Runs on half of torch's threads while other work fills the cores, and on all of them afterwards.

        The threads meet hundreds of times in a step, and each time wait for one that has lost its core.
        """
        threads = self._all_threads or torch.get_num_threads()
        self._all_threads = threads if is_shared else None
        torch.set_num_threads(max(threads // 2, 1) if is_shared else threads)

    def tick(self) -> list[Event]:
        """Advances every running branch, and returns what happened since the last tick."""
        if self._compiling.held:
            for held in self._compiling.take_ready(is_idle=not self._pipeline.busy):
                self._start(held.request, held.cancelled)
        with torch.inference_mode():
            return self._pipeline.tick()

    def stream(self, *requests: Request) -> Iterator[Event]:
        """Runs the requests together and yields their events. Leaving early cancels them.

        Events of requests given to `submit` are not kept meanwhile: use one way or the other.
        """
        ids = {request.id for request in requests}
        try:
            for request in requests:
                self.submit(request)
            while self.busy:
                yield from (event for event in self.tick() if event.request in ids)
        finally:
            for request in requests:
                self.cancel(request.id)
            events = self._pipeline.events  # no one will read these cancellations
            events[:] = [event for event in events if event.request not in ids]

    def generate(self, request: Request) -> list[Result]:
        """Runs a request, and returns its results in the order of its branches."""
        results = [event for event in self.stream(request) if isinstance(event, Result)]
        return sorted(results, key=lambda result: result.branch)
