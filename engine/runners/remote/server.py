"""Gets one reply from a server that may be busy, down, or particular about what it takes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from engine.runners.remote.client import CallError, ChatClient, StatusError, UnreachableError, UnreadableError
from engine.runners.remote.config import RemoteConfig
from engine.runners.remote.dialect import Dialect
from engine.runners.remote.reply import Reply

FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 4.0  # after a failure; each further one doubles it
_LONGEST_RETRY_AFTER_S = 300.0
_LIVE_WAIT_S = 0.5  # a live frame is given up rather than kept longer, since a newer one is coming
_MOST_TRIES = 3  # but a 429 is waited out until the call's time is up
_PASSING = (408, 429)  # with 5xx, the statuses that another try may cure
_LASTING = (401, 402, 403, 404, 405)  # with 3xx, those that every other call would get too

OnText = Callable[[str, Reply], bool]  # takes an answer's next text, and returns whether it wants no more


class Server:
    """One server, with the pause that all calls keep after it has failed."""

    def __init__(self, config: RemoteConfig) -> None:
        self.client, self.dialect = ChatClient(config), Dialect()
        self.last_failure = ""
        self.timed_out_at = 0.0  # when a call last ran out of time
        self._paused_until = 0.0
        self._pause_s = FIRST_PAUSE_S

    @property
    def pause_left_s(self) -> float:
        return max(self._paused_until - time.monotonic(), 0.0)

    async def reply(self, body: dict[str, Any], *, is_live: bool, on_text: OnText | None = None) -> Reply:
        """Returns a finished reply, or one that `on_text` has cut off. Raises CallError."""
        changes: list[str] = []
        tries, patience_s = 0, _LIVE_WAIT_S if is_live else _LONGEST_RETRY_AFTER_S
        while True:
            if (wait_s := self.pause_left_s) > patience_s:
                raise CallError(self.last_failure)
            await asyncio.sleep(wait_s)
            patience_s -= wait_s
            reply, had_room, sent = Reply(), self.dialect.thinks, self.dialect.adapt(body, changes)
            started = time.monotonic()
            try:
                await self._read(sent, reply, on_text)
            except (StatusError, UnreachableError) as error:
                if isinstance(error, StatusError) and (change := self.dialect.change_for(sent, error)):
                    changes.append(change)
                    continue
                may_pass = self._note_failure(error)
                patience_s -= time.monotonic() - started
                tries += not (isinstance(error, StatusError) and error.status == 429)
                if not may_pass or tries == _MOST_TRIES or (on_text and reply.text):
                    raise
                continue
            self._pause_s = FIRST_PAUSE_S
            self.dialect.remember(body, changes)
            if reply.has_thought or reply.ran_out_thinking:
                self.dialect.note_thinking()
            if reply.ran_out_thinking and not had_room and not (on_text and reply.text):
                continue
            if reply.ran_out_thinking and not reply.text:
                raise UnreadableError("the model used all of its tokens to think, and gave no answer")
            return reply

    async def _read(self, body: dict[str, Any], reply: Reply, on_text: OnText | None) -> None:
        has_chunks = False
        async with aclosing(self.client.post(body)) as chunks:
            async for chunk in chunks:
                has_chunks |= bool(chunk.get("choices"))
                if (text := reply.add(chunk)) and on_text and on_text(text, reply):
                    return
        if not has_chunks:
            raise UnreadableError("the reply of the model's server has no answer in it")
        if not reply.finish:
            raise UnreachableError("the reply of the model's server broke off")

    def _note_failure(self, error: StatusError | UnreachableError) -> bool:
        """Pauses all calls, unless only this one is at fault. Returns whether another try may succeed."""
        may_pass, asked_s = True, 0.0
        if isinstance(error, StatusError):
            may_pass = error.status in _PASSING or error.status >= 500
            if not (may_pass or error.status in _LASTING or error.status < 400):
                return False
            asked_s = min(error.retry_after_s or 0.0, _LONGEST_RETRY_AFTER_S)
        else:
            self.dialect.forget()
        self.last_failure = str(error)
        pause_s = asked_s
        if not self.pause_left_s:  # calls that fail together count as one failure
            pause_s, self._pause_s = max(asked_s, self._pause_s), min(2 * self._pause_s, _LONGEST_PAUSE_S)
        self._paused_until = max(self._paused_until, time.monotonic() + pause_s)
        return may_pass
