"""The answers in progress of a runner that works between its ticks. This module imports no torch."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from engine.constraints.stops import StopStrings
from engine.events import Event, Finish, Result, Timing, Token
from engine.request import Branch, Request


class Answer:
    """One branch's text so far. It gives exactly one result, and no token after that, from any thread."""

    def __init__(self, outbox: "Outbox", request: str, index: int, branch: Branch) -> None:
        self.request, self.index, self.branch = request, index, branch
        self.text = ""
        self.is_ended = False
        self.prompt_tokens = 0
        self.device_s = 0.0  # its share of the model's time
        self._outbox = outbox
        self._stops = StopStrings(branch.stop) if branch.stop else None
        self._submitted_at = time.perf_counter()
        self._started_at = self._first_text_at = 0.0

    @property
    def is_stopped(self) -> bool:
        """Whether its text has reached a stop string."""
        return bool(self._stops and self._stops.found)

    def start(self) -> None:
        """Notes that it has left the queue."""
        self._started_at = self._started_at or time.perf_counter()

    def write(self, text: str) -> None:
        """Adds the model's next text, up to a stop string."""
        with self._outbox.changed:
            self._first_text_at = self._first_text_at or time.perf_counter()
            if not (self.is_ended or self.is_stopped):
                self._emit(self._stops.push(text) if self._stops else text)

    def end(self, finish: Finish, **fields: Any) -> None:
        """Gives its result, unless it has one. `fields` are those of `Result`."""
        with self._outbox.changed:
            if self.is_ended:
                return
            self._emit(self._stops.held if self._stops else "")
            self.is_ended = True
            fields |= {"text": self.text, "prompt_tokens": self.prompt_tokens, "timing": self._timing()}
            self._outbox.put(Result(request=self.request, branch=self.index, finish=finish, **fields))

    def _emit(self, text: str) -> None:
        if text:
            self.text += text
            self._outbox.put(Token(request=self.request, branch=self.index, text=text))

    def _timing(self) -> Timing:
        now = time.perf_counter()
        started, first_text = self._started_at or now, self._first_text_at or now
        return Timing(
            queue_ms=(started - self._submitted_at) * 1e3,
            prefill_ms=(first_text - started) * 1e3,
            decode_ms=(now - first_text) * 1e3,
            device_ms=self.device_s * 1e3,
        )


class Outbox:
    """Holds the open answers, and their events until the next tick takes them."""

    def __init__(self) -> None:
        self.changed = threading.Condition()  # guards the events, and every answer's text
        self.events: list[Event] = []
        self._open: dict[str, dict[int, Answer]] = {}  # by request and branch, until the result is taken

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def open(self, request: Request) -> list[Answer]:
        """Returns an answer for each of a new request's branches."""
        if request.id in self._open:
            raise ValueError(f"the request {request.id!r} is still running")
        answers = [Answer(self, request.id, index, branch) for index, branch in enumerate(request.branches)]
        self._open[request.id] = dict(enumerate(answers))
        return answers

    def find(self, request: str, branch: int | None) -> Iterator[Answer]:
        """Yields a request's open answers: that of one branch, or all."""
        return (answer for answer in self._open.get(request, {}).values() if branch in (None, answer.index))

    def put(self, event: Event) -> None:
        with self.changed:
            self.events.append(event)
            self.changed.notify()

    def take(self, wait_s: float = 0.0) -> list[Event]:
        """Returns the new events, and waits this long for one if there are none."""
        with self.changed:
            self.changed.wait_for(lambda: self.events, wait_s)
            events, self.events = self.events, []
        for event in events:
            if isinstance(event, Result):
                del self._open[event.request][event.branch]
                if not self._open[event.request]:
                    del self._open[event.request]
        return events
