"""One-off questions, from the HTTP routes. All of a lane's calls together are one participant in it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from engine import Branch, EngineInfo, Event, Picture, Request, Result, Role
from engine.request import Locate
from stream_service.errors import InputError
from stream_service.scheduling.lane import Lane, ModelInfo, Preparation
from stream_service.sources.frame import LocalPicture
from stream_service.sources.views import Crop, TileView

Part = str | Role | LocalPicture

_KV_TOKENS_A_CALL = 2048  # about twice what one reserves, so that calls leave streams half of the pool


class CallShare:
    def __init__(self, lane: Lane) -> None:
        self.device_ms = 0.0
        self.lane = lane
        self.decoding = asyncio.Lock()  # one picture at a time, which leaves threads and memory for frames
        self._waiting: deque[Call] = deque()
        self._running: set[Call] = set()

    @property
    def running(self) -> int:
        return len(self._running)

    def add(self, call: "Call") -> None:
        self._waiting.append(call)
        self.lane.nominate(self)
        self.lane.spend_credits()

    def remove(self, call: "Call") -> None:
        if call in self._waiting:
            self._waiting.remove(call)
        elif call in self._running:
            self._running.remove(call)
            self.lane.link.cancel(call.request.id)
            self.lane.nominate(self)
            self.lane.spend_credits()

    def take_credit(self, info: ModelInfo) -> Preparation | None:
        most = info.kv_tokens // _KV_TOKENS_A_CALL if isinstance(info, EngineInfo) else 1
        if not self._waiting or self.running >= max(most, 1):
            return None
        call = self._waiting.popleft()
        self._running.add(call)
        self.lane.nominate(self)
        return self._submit(call)

    def give_up(self, reason: str) -> None:
        while self._waiting:
            self._waiting.popleft().news.put_nowait(InputError("model_failed", reason))

    async def _submit(self, call: "Call") -> None:
        if call not in self._running:
            return
        if self.lane.link.info:
            self.lane.submit(self, call.request, [partial(self._hear, call)])
        else:
            call.news.put_nowait(InputError("engine_failed", "the engine stopped, and is starting again"))

    def _hear(self, call: "Call", event: Event) -> None:
        call.news.put_nowait(
            self.lane.error_of(event) if isinstance(event, Result) and event.error else event
        )
        if isinstance(event, Result):
            self._running.discard(call)
            self.lane.nominate(self)


class Call:
    request: Request

    def __init__(self, share_for: Callable[[bool], CallShare]) -> None:
        self.news: asyncio.Queue[Event | InputError] = asyncio.Queue()
        self._share_for = share_for
        self._share: CallShare | None = None

    async def ask(self, parts: Sequence[Part], branch: Branch) -> None:
        """Raises InputError."""
        share = self._share_for(isinstance(branch.constraint, Locate))
        info = await share.lane.loaded()
        share.lane.check(branch, sum(isinstance(part, LocalPicture) for part in parts))
        prefix: list[str | Role | Picture] = []
        for part in parts:
            if isinstance(part, LocalPicture):
                async with share.decoding:
                    prefix.append(await part.tile(TileView(info.tiling, Crop())))
            else:
                prefix.append(part)
        self.request, self._share = Request(prefix, [branch]), share
        share.add(self)

    async def next_event(self) -> Event:
        """Tokens, and then one result. Raises InputError."""
        news = await self.news.get()
        if isinstance(news, InputError):
            raise news
        return news

    def close(self) -> None:
        if self._share:
            self._share.remove(self)
