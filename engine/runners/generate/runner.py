"""Any image-text model of transformers, behind the same calls as `Engine`."""

import logging
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import cast

import torch
from PIL import Image

from engine.devices.choose import choose_device, choose_dtype, unused_gpu
from engine.errors import cause
from engine.events import Event, Result, Usage
from engine.models.files import OnProgress
from engine.models.loading import FAMILIES
from engine.request import Pixels, Request
from engine.runners.answers import Outbox
from engine.runners.generate.batch import Batch
from engine.runners.generate.config import TransformersConfig, TransformersInfo
from engine.runners.generate.loading import load_chat_model
from engine.runners.generate.row import Row
from engine.runners.turns import to_turns, with_prompt

log = logging.getLogger(__name__)

_MOST_REQUESTS = 4  # that it asks for while it is idle
_MOST_ROWS = 8  # in a batch
_WAIT_S = 0.01  # a tick waits this long for an event, and a batch this long for more requests
STUCK_S = 300.0  # a step that takes longer is taken for a hang


class TransformersRunner:
    """Answers in batches through transformers' `generate`. Raises LoadError if it cannot start.

    `generate` runs on a thread of its own, so ticks go on and cancellations arrive during a long answer.
    """

    def __init__(self, config: TransformersConfig, on_progress: OnProgress = lambda _: None) -> None:
        device = choose_device(config.device).torch_device
        dtype = choose_dtype(config.dtype, device)
        self._loaded = load_chat_model(config, device, dtype, on_progress)
        self.info = TransformersInfo(
            model=config.model,
            device=str(device),
            dtype=str(dtype).removeprefix("torch."),
            random_weights=config.random_weights,
            tiles=config.tiles,
            tiling=self._loaded.prompts.tiling,
            context=self._loaded.context,
            reads_only_english=any(
                family.reads_only_english and self._loaded.model.config.model_type in family.model_types
                for family in FAMILIES
            ),
            fallbacks=tuple(filter(None, [unused_gpu(config.device)])),
        )
        self.fault: str | None = None
        self.usage = Usage()  # of the last tick
        self._outbox = Outbox()
        self._waiting: list[Row] = []
        self._running: list[Row] = []
        self._batch: Future[None] | None = None
        self._worker = ThreadPoolExecutor(1, "generate")
        self._steps: deque[Usage] = deque()  # that no tick has reported yet
        self._submitted_at = self._stepped_at = 0.0
        self._threads = self._all_threads = torch.get_num_threads()

    @property
    def busy(self) -> bool:
        return bool(self._outbox.busy or self._batch or self._steps)

    @property
    def credits(self) -> int:
        """No request can join a batch that runs, and its frame would grow old while it waited."""
        return (
            0 if self._batch else max(_MOST_REQUESTS - len({row.answer.request for row in self._waiting}), 0)
        )

    def submit(self, request: Request) -> None:
        """Queues a request. Bad input comes back as results with `finish="error"`."""
        answers, self._submitted_at = self._outbox.open(request), time.monotonic()
        turns = None
        for answer in answers:
            try:
                self.info.check_branch(answer.branch)
                turns = turns or to_turns(request.prefix, self._to_image)
                self._waiting.append(Row(answer, with_prompt(turns, answer.branch.prompt), self._loaded))
            except ValueError as error:
                answer.end("error", error=str(error))

    def cancel(self, request: str, branch: int | None = None) -> None:
        """Ends one branch, or all, at once. A batch stops at the step after its last answer has ended."""
        for answer in self._outbox.find(request, branch):
            answer.end("cancelled")

    def forget(self, stream: str) -> None:
        """Does nothing, since nothing of a stream is kept."""

    def share_cores(self, is_shared: bool) -> None:
        """Runs the next batches on half of torch's threads, or on all of them again."""
        self._threads = max(self._all_threads // 2, 1) if is_shared else self._all_threads
        self._worker.shutdown(wait=False)  # a new one takes the priority of the thread that ticks
        self._worker = ThreadPoolExecutor(1, "generate")

    def tick(self) -> list[Event]:
        """Starts a batch if none runs, and returns what happened since the last tick."""
        self._waiting = [row for row in self._waiting if not row.answer.is_ended]
        if self._batch:
            self._watch(self._batch)
        if self.fault:
            for row in self._running + self._waiting:
                row.end("error", self.fault)
        elif self._waiting and not self._batch and time.monotonic() > self._submitted_at + _WAIT_S:
            self._start_batch()
        self.usage = self._steps.popleft() if self._steps else Usage()
        return self._outbox.take(_WAIT_S if self._outbox.busy and not self._steps else 0.0)

    def generate(self, request: Request) -> list[Result]:
        """Runs a request, and returns its results in the order of its branches."""
        self.submit(request)
        events: list[Event] = []
        while self.busy:
            events += [event for event in self.tick() if isinstance(event, Result)]
        own = [cast(Result, event) for event in events if event.request == request.id]
        return sorted(own, key=lambda result: result.branch)

    def _to_image(self, pixels: Pixels) -> Image.Image:
        return Image.fromarray(self.info.tiling.cut(pixels).pixels.copy())

    def _start_batch(self) -> None:
        oldest, *others = self._waiting
        self._running = [oldest, *filter(oldest.fits_with, others)][:_MOST_ROWS]
        self._waiting = [row for row in others if row not in self._running]
        self._stepped_at = time.monotonic()
        self._batch = self._worker.submit(self._run, self._running)

    def _run(self, rows: list[Row]) -> None:
        torch.set_num_threads(self._threads)  # each thread has its own count
        Batch(self._loaded, rows, self._note_step).run()

    def _note_step(self, usage: Usage) -> None:
        self._stepped_at = time.monotonic()
        self._steps.append(usage)

    def _watch(self, batch: Future[None]) -> None:
        """Notes the end of a batch, or its hang, which the parent cannot see while ticks go on."""
        if all(row.answer.is_ended for row in self._running) and not self._outbox.events:
            wait([batch], _WAIT_S)
        if not batch.done():
            if time.monotonic() < self._stepped_at + STUCK_S:
                return
            self.fault = f"the model gave no token for {STUCK_S:g} s"
        elif error := batch.exception():
            log.error("the model failed", exc_info=error)
            self.fault = f"the model failed: {cause(error)}"
        self._batch = None
