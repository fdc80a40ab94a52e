"""Gets one reply from a server that may be busy, down, or particular about what it takes."""

import asyncio
import base64
import io
import math
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from PIL import Image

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
_MOST_REFUSED = 3  # calls in a row, after which the fault is taken to be the server's and not theirs
_PROBE_TOKENS = 1024  # enough to finish thinking about next to nothing

OnText = Callable[[Reply], bool]  # takes a reply whose answer has grown, and returns whether it wants no more


def data_url(image: Image.Image) -> str:
    """Returns an image as it is sent."""
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getbuffer()).decode()}"


class Server:
    """One server, with the pause that all calls keep after it has failed."""

    def __init__(self, config: RemoteConfig) -> None:
        self.client, self.dialect = ChatClient(config), Dialect()
        self.failure: str | None = None  # the last one, until the server answers again
        self.timed_out_at = 0.0  # when a call last ran out of time
        self.paused_until = -math.inf
        self._model = config.model
        self._pause_s = FIRST_PAUSE_S
        self._refused = 0  # calls since the last reply

    @property
    def pause_left_s(self) -> float:
        return max(self.paused_until - time.monotonic(), 0.0)

    async def reply(self, body: dict[str, Any], *, is_live: bool, on_text: OnText | None = None) -> Reply:
        """Returns a finished reply, or one that `on_text` has cut off. Raises CallError.

        If thinking has used up the tokens, it asks again with more, and `on_text` gets the new reply.
        """
        dialect, had_room = self.dialect, self.dialect.thinks
        reply = await self._reply_with_retries(body, is_live, on_text)
        if reply.finish == "length" and dialect.starts_in_thinking is None:
            await self.probe(is_live=is_live)  # only a whole reply shows whether this was thinking
        if self._ran_out_thinking(reply) and not had_room:
            reply = await self._reply_with_retries(body, is_live, on_text)
        if self._ran_out_thinking(reply) and (self._may_be_thinking(reply) or not reply.text):
            raise UnreadableError("the model used all of its tokens to think, and gave no answer")
        return reply

    async def probe(self, *, is_live: bool) -> None:
        """Asks for one word about a blank image, to see whether and how it answers. Raises CallError."""
        image = {"type": "image_url", "image_url": {"url": data_url(Image.new("RGB", (64, 64), "gray"))}}
        message = {"role": "user", "content": [image, {"type": "text", "text": "Reply with the word OK."}]}
        body = {"model": self._model, "messages": [message], "max_tokens": _PROBE_TOKENS}
        await self._reply_with_retries(body, is_live, None)
        self.dialect.starts_in_thinking = bool(self.dialect.starts_in_thinking)

    async def connect(self) -> None:
        """Notes a failure if the server takes no connection."""
        try:
            await self.client.connect()
        except UnreachableError as error:
            self.failure = str(error)

    def _may_be_thinking(self, reply: Reply) -> bool:
        """Returns whether a reply's text so far may yet turn out to be thinking."""
        return self.dialect.starts_in_thinking is not False and not reply.content.is_closed

    def _ran_out_thinking(self, reply: Reply) -> bool:
        return reply.ran_out_thinking or (reply.finish == "length" and self._may_be_thinking(reply))

    async def _reply_with_retries(self, body: dict[str, Any], is_live: bool, on_text: OnText | None) -> Reply:
        changes: list[str] = []
        tries, patience_s = 0, _LIVE_WAIT_S if is_live else _LONGEST_RETRY_AFTER_S
        while True:
            if (wait_s := self.pause_left_s) > patience_s:
                raise CallError(self.failure or "the model's server has asked for a pause")
            await asyncio.sleep(wait_s)
            patience_s -= wait_s
            reply, sent, started = Reply(), self.dialect.adapt(body, changes), time.monotonic()
            try:
                await self._read(sent, reply, on_text)
            except CallError as error:
                if isinstance(error, StatusError) and (change := self.dialect.change_for(sent, error)):
                    changes.append(change)
                    continue
                may_pass = self._note_failure(error)
                patience_s -= time.monotonic() - started
                tries += not (isinstance(error, StatusError) and error.status == 429)
                if not may_pass or tries == _MOST_TRIES or (on_text and reply.text):
                    raise
                continue
            self.failure, self._pause_s, self._refused = None, FIRST_PAUSE_S, 0
            self.dialect.remember(body, changes)
            self.dialect.note_thinking(sent, reply)
            return reply

    async def _read(self, body: dict[str, Any], reply: Reply, on_text: OnText | None) -> None:
        has_chunks = False
        async with aclosing(self.client.post(body)) as chunks:
            async for chunk in chunks:
                has_chunks |= bool(chunk.get("choices"))
                reply.add(chunk)
                # Without room for its thinking, an answer may be cut off and asked for again.
                has_room = self.dialect.thinks or not reply.has_thought
                if on_text and has_room and not self._may_be_thinking(reply) and on_text(reply):
                    return
        if not has_chunks:
            raise UnreadableError("the reply of the model's server has no answer in it")
        if reply.finish in (None, "error"):
            raise UnreachableError("the reply of the model's server broke off")

    def _note_failure(self, error: CallError) -> bool:
        """Pauses all calls, unless only this one is at fault. Returns whether another try may succeed."""
        may_pass = is_general = isinstance(error, UnreachableError)
        asked_s = 0.0
        if isinstance(error, StatusError):
            may_pass = error.status in _PASSING or error.status >= 500
            is_general = may_pass or error.status in _LASTING or error.status < 400
            asked_s = min(error.retry_after_s or 0.0, _LONGEST_RETRY_AFTER_S)
        elif is_general:
            self.dialect.forget()
        self._refused += not is_general
        if not is_general and self._refused < _MOST_REFUSED:
            return False
        self.failure = str(error)
        pause_s = asked_s
        if not self.pause_left_s:  # calls that fail together count as one failure
            pause_s, self._pause_s = max(asked_s, self._pause_s), min(2 * self._pause_s, _LONGEST_PAUSE_S)
        self.paused_until = max(self.paused_until, time.monotonic() + pause_s)
        return may_pass
