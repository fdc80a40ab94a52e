"""Boxes and points from a detection model, behind the same calls as `Engine`."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from engine.config import DetectorConfig, DetectorInfo, EngineConfig, object_name
from engine.devices.arithmetic import choose_products
from engine.devices.choose import choose_device, choose_dtype
from engine.events import Box, Event, Finish, Point, Result, Timing, Usage
from engine.models.detection import OwlModel, load_detection_model
from engine.request import Boxes, Branch, Locate, Picture, Pixels, Request, Role
from engine.vision.images import to_pixels

log = logging.getLogger(__name__)

_WEAK_SHARE = 0.5  # of the lowest score that is reported: a weak box has at least this
# Rounding moves a score by about 3.5% of itself. Where `min_share` keeps phantoms out, the default threshold
# is lowered by twice that, so that rounding loses no object.
_ROUNDING_MARGIN = 0.07


@dataclass
class _Job:
    pixels: Pixels
    branches: dict[int, Branch]
    submitted: float = field(default_factory=time.perf_counter)


class Detector:
    """Finds objects in pictures. Raises LoadError if it cannot start.

    A request is one picture, with `Boxes` or `Points` branches.
    """

    def __init__(self, config: DetectorConfig | None = None) -> None:
        config = config or DetectorConfig()
        device = choose_device(config.device).torch_device
        is_plain = config.dtype == "auto" and device.type == "cpu"
        dtype = choose_dtype("float32" if is_plain else config.dtype, device)
        self._model = load_detection_model(config, device, dtype)
        fallbacks: list[str] = []
        rounding = None
        if is_plain and not config.exact and isinstance(self._model, OwlModel) and self._model.may_round:
            products = choose_products(EngineConfig(), device, fallbacks.append, may_round=True)
            if rounding := products.rounding:
                self._model.round_encoder(products)
        self.info = DetectorInfo(
            model=config.model,
            device=str(device),
            dtype=str(dtype).removeprefix("torch."),
            random_weights=config.random_weights,
            min_score=self._model.min_score,
            classes=self._model.classes,
            shortcuts=(f"{rounding}_encoder",) if rounding else (),
            fallbacks=tuple(fallbacks),
        )
        self.fault: str | None = None
        self.usage = Usage()  # of the last tick
        self._is_exact = config.exact
        self._jobs: dict[str, _Job] = {}
        self._events: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._events)

    @property
    def credits(self) -> int:
        return 0 if self._jobs else 1

    def submit(self, request: Request) -> None:
        """Queues a request. Bad input comes back as results with `finish="error"`."""
        if request.id in self._jobs:
            raise ValueError(f"the request {request.id!r} is still running")
        pictures = [part for part in request.prefix if not isinstance(part, str | Role)]
        try:
            self.info.check_pictures(len(pictures))
            pixels = to_pixels(pictures[0].pixels if isinstance(pictures[0], Picture) else pictures[0])
        except ValueError as error:
            for index in range(len(request.branches)):
                self._end(request.id, index, "error", error=str(error))
            return
        for index, branch in enumerate(request.branches):
            try:
                self.info.check_branch(branch)
                self._model.check_name(object_name(branch.prompt))
                self._jobs.setdefault(request.id, _Job(pixels, {})).branches[index] = branch
            except ValueError as error:
                self._end(request.id, index, "error", error=str(error))

    def cancel(self, request: str, branch: int | None = None) -> None:
        if job := self._jobs.get(request):
            for index in [index for index in job.branches if branch in (None, index)]:
                del job.branches[index]
                self._end(request, index, "cancelled")
            if not job.branches:
                del self._jobs[request]

    def forget(self, stream: str) -> None:
        """Does nothing, since a detector keeps nothing of a stream."""

    def share_cores(self, is_shared: bool) -> None:
        """Does nothing, since a detector's few long operations lose little when a thread has to wait."""

    def tick(self) -> list[Event]:
        """Answers the oldest request."""
        self.usage = Usage()
        if request := next(iter(self._jobs), None):
            job = self._jobs.pop(request)
            try:
                with torch.inference_mode():
                    self._answer(request, job)
            except Exception as error:
                log.exception("the detector failed")
                self.fault = f"the detector failed: {type(error).__name__}: {error}"
                for index in job.branches:
                    self._end(request, index, "error", error=self.fault)
        events, self._events = self._events, []
        return events

    def generate(self, request: Request) -> list[Result]:
        """Runs a request, and returns its results in the order of its branches."""
        self.submit(request)
        results: list[Result] = []
        while self.busy:
            results += [cast(Result, event) for event in self.tick() if event.request == request.id]
        return sorted(results, key=lambda result: result.branch)

    def _answer(self, request: str, job: _Job) -> None:
        started = time.perf_counter()
        asked = {index: cast(Locate, branch.constraint) for index, branch in job.branches.items()}
        searches = [
            (
                object_name(job.branches[index].prompt),
                self._least(locate) * (_WEAK_SHARE if locate.weak else 1),
            )
            for index, locate in asked.items()
        ]
        found = self._model.find(job.pixels, searches)
        ms = (time.perf_counter() - started) * 1e3
        self.usage = Usage(rows=len(asked), pictures=1, seconds=ms / 1e3)
        timing = Timing(queue_ms=(started - job.submitted) * 1e3, prefill_ms=ms, device_ms=ms / len(asked))
        for (index, locate), boxes in zip(asked.items(), found, strict=True):
            scores = [box.score or 0.0 for box in boxes]  # the best first
            share = 0.0 if self._is_exact else locate.min_share
            least = max(self._least(locate), share * max(scores, default=0.0))
            strong = sum(score >= least for score in scores)
            finish: Finish = "length" if strong > locate.max_objects else "stop"
            kept = tuple(boxes[:strong][: locate.max_objects])
            weak = tuple(boxes[strong:][: locate.max_objects]) if locate.weak else ()
            if isinstance(locate, Boxes):
                self._end(request, index, finish, timing=timing, boxes=kept, weak_boxes=weak)
            else:
                self._end(request, index, finish, timing=timing, points=tuple(map(_centre, kept)))

    def _least(self, locate: Locate) -> float:
        if locate.min_score is not None:
            return locate.min_score
        has_margin = self.info.shortcuts and locate.min_share
        return self.info.min_score * (1 - _ROUNDING_MARGIN if has_margin else 1)

    def _end(self, request: str, branch: int, finish: Finish, **fields: Any) -> None:
        self._events.append(Result(request=request, branch=branch, finish=finish, **fields))


def _centre(box: Box) -> Point:
    return Point((box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2)
