"""Boxes and points from a detection model, behind the same calls as `Engine`."""

import logging
import time
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch

from engine.config import DetectorConfig, DetectorInfo, EngineConfig, object_name
from engine.devices.arithmetic import choose_products
from engine.devices.choose import choose_device, choose_dtype, unused_gpu
from engine.events import Box, Cause, Event, Finish, Point, Result, Reuse, Timing, Usage
from engine.models.detection import OwlModel, Search, load_detection_model
from engine.models.products import Products
from engine.request import Boxes, Branch, Locate, Picture, Request, Role
from engine.runners.patch_detector import PatchDetector
from engine.vision.images import to_pixels
from engine.vision.letterbox import Letterbox
from engine.vision.tiling import NoTiling, resize

log = logging.getLogger(__name__)

_WEAK_SHARE = 0.5  # of the lowest score that is reported: a weak box has at least this
# Shortcuts move a score by about 3.5% of itself. The default threshold is lowered by twice that, so that they
# lose no object.
_ROUNDING_MARGIN = 0.07
_LETTERBOX_SIDE = 1024  # for a model whose own processor then resizes the square


@dataclass
class _Job:
    picture: Picture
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
        fallbacks = list(filter(None, [unused_gpu(config.device)]))
        self._patches: PatchDetector | None = None
        if is_plain and not config.exact and isinstance(model := self._model, OwlModel) and model.is_measured:
            products = Products(dtype)
            if model.is_worth_rounding:
                products = choose_products(EngineConfig(), device, fallbacks.append, may_round=True)
            self._patches = PatchDetector(model, replace(products, rounds_decoder=False), config.reused_tiles)
        self.info = DetectorInfo(
            model=config.model,
            device=str(device),
            dtype=str(dtype).removeprefix("torch."),
            random_weights=config.random_weights,
            min_score=self._model.min_score,
            classes=self._model.classes,
            tiling=self._patches.tiling if self._patches else NoTiling(),
            shortcuts=self._patches.shortcuts if self._patches else (),
            counts_work=bool(self._patches),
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
            given = pictures[0] if isinstance(pictures[0], Picture) else Picture(to_pixels(pictures[0]))
            picture = replace(given, pixels=to_pixels(given.pixels))
        except ValueError as error:
            for index in range(len(request.branches)):
                self._end(request.id, index, "error", error=str(error), cause=Cause.REQUEST)
            return
        for index, branch in enumerate(request.branches):
            try:
                self.info.check_branch(branch)
                self._model.check_name(object_name(branch.prompt))
                self._jobs.setdefault(request.id, _Job(picture, {})).branches[index] = branch
            except ValueError as error:
                self._end(request.id, index, "error", error=str(error), cause=Cause.REQUEST)

    def cancel(self, request: str, branch: int | None = None) -> None:
        if job := self._jobs.get(request):
            for index in [index for index in job.branches if branch in (None, index)]:
                del job.branches[index]
                self._end(request, index, "cancelled")
            if not job.branches:
                del self._jobs[request]

    def forget(self, stream: str) -> None:
        """Drops what is kept of a stream's pictures."""
        if self._patches:
            self._patches.tracker.forget(stream)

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
                    self._end(request, index, "error", error=self.fault, cause=Cause.ENGINE)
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
            Search(
                object_name(job.branches[index].prompt),
                self._least(locate) * (_WEAK_SHARE if locate.weak else 1),
            )
            for index, locate in asked.items()
        ]
        found, reuse = self._find(job.picture, searches)
        ms = (time.perf_counter() - started) * 1e3
        self.usage = Usage(rows=len(asked), pictures=1, seconds=ms / 1e3)
        device_ms = 0.0 if reuse.patches and not reuse.patches_encoded else ms / len(asked)
        timing = Timing(queue_ms=(started - job.submitted) * 1e3, prefill_ms=ms, device_ms=device_ms)
        for (index, locate), boxes in zip(asked.items(), found, strict=True):
            scores = [box.score or 0.0 for box in boxes]  # the best first
            share = 0.0 if self._is_exact else locate.min_share
            least = max(self._least(locate), share * max(scores, default=0.0))
            strong = sum(score >= least for score in scores)
            finish: Finish = "length" if strong > locate.max_objects else "stop"
            kept = tuple(boxes[:strong][: locate.max_objects])
            weak = tuple(boxes[strong:][: locate.max_objects]) if locate.weak else ()
            if isinstance(locate, Boxes):
                self._end(request, index, finish, timing=timing, reuse=reuse, boxes=kept, weak_boxes=weak)
            else:
                self._end(
                    request, index, finish, timing=timing, reuse=reuse, points=tuple(map(_centre, kept))
                )

    def _find(self, picture: Picture, searches: list[Search]) -> tuple[list[list[Box]], Reuse]:
        """Returns each search's boxes in a picture of any shape, the best first, and the work they took."""
        side = self._patches.tiling.side if self._patches else _LETTERBOX_SIDE
        if letterbox := Letterbox.fit(picture.pixels, side, stretches=self._model.stretches):
            square = letterbox.draw(resize(picture.pixels, *letterbox.size, exact=self._is_exact))
            picture = replace(picture, pixels=square)
            searches = [search._replace(picture_area=letterbox.strip_area) for search in searches]
        if self._patches:
            found, reuse = self._patches.find(picture, searches)
        else:
            found, reuse = self._model.find(picture.pixels, searches), Reuse()
        return list(map(letterbox.in_picture, found)) if letterbox else found, reuse

    def _least(self, locate: Locate) -> float:
        if locate.min_score is not None:
            return locate.min_score
        return self.info.min_score * (1 - _ROUNDING_MARGIN if self.info.shortcuts else 1)

    def _end(self, request: str, branch: int, finish: Finish, **fields: Any) -> None:
        self._events.append(Result(request=request, branch=branch, finish=finish, **fields))


def _centre(box: Box) -> Point:
    return Point((box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2)
