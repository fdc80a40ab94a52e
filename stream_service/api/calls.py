"""What the OpenAI and Moondream routes share: admitting a call, decoding its images, and replying."""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import ExitStack
from typing import Any

from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, Field

from engine import Branch, Event, Result, Token
from stream_service.api.callers import caller_of, session_key
from stream_service.api.errors import error_json
from stream_service.api.transfer import body_chunks, read_json, streamed, while_connected
from stream_service.app.backend import Backend, CallHandle
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.queries.answers import whole_answer
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import encoded_image
from stream_service.validation import D, Document, Integer, Number


class Body(Document):
    """A part of a request's JSON. Unknown keys are ignored, since clients send many that change nothing."""

    model_config = ConfigDict(extra="ignore")


class Sampling(Body):
    """The fields that control how an answer is generated."""

    max_tokens: Integer | None = Field(default=None, ge=1)
    temperature: Number = Field(default=0.0, ge=0)
    top_p: Number = Field(default=1.0, ge=0, le=1)
    seed: Integer | None = None

    def branch(self, prompt: str, limits: Limits, **options: Any) -> Branch:
        """Returns what the model is asked. A `top_p` of 0 means greedy decoding.

        Clients send a `max_tokens` that suits large models, so one that is too high is lowered, not refused.
        """
        return Branch(
            prompt,
            max_tokens=min(self.max_tokens or limits.max_tokens, limits.max_tokens),
            fit_context=True,
            temperature=self.temperature if self.top_p else 0.0,
            top_p=self.top_p or 1.0,
            seed=self.seed,
            **options,
        )


class Exchange:
    """One HTTP request, and the call that answers it."""

    def __init__(self, request: Request, call: CallHandle, limits: Limits, caller: str | None) -> None:
        self.model: str | None = None  # the name of the model that is to answer
        self._request, self._call, self._limits, self._caller = request, call, limits, caller

    async def read(self, model: type[D]) -> D:
        """Returns the request's body as a `model`. Raises InputError."""
        return await read_json(self._request, model, self._limits)

    def checked_text(self, text: str, param: str) -> str:
        """Returns the text if it is within the limit. Raises InputError."""
        self._limits.enforce("max_call_chars", len(text), f"characters in {param}", param=param)
        return text

    def image(self, url: str, param: str) -> LocalImage:
        """Returns the image in a `data:` URL. Raises InputError."""
        return image_in(url, param, self._limits)

    async def answer(self, parts: list[Part], branch: Branch) -> Result:
        """Returns the whole answer. The call is cancelled if the client disconnects."""

        async def collect() -> Result:
            await self._ask(parts, branch)
            return await whole_answer(self._call.next_event)

        return await while_connected(self._request, collect())

    async def stream(
        self,
        parts: list[Part],
        branch: Branch,
        messages: Callable[[Event], list[Any]],
        *,
        abort: bool = False,
    ) -> StreamingResponse:
        """Returns the answer as server-sent events, which `messages` makes from each token and the result.

        A failure is sent as an error event. `abort` then cuts the connection, for clients that ignore those.
        """

        async def pieces() -> AsyncGenerator[str, None]:
            await self._ask(parts, branch)
            while isinstance(event := await self._call.next_event(), Token):
                yield _server_events(messages(event))
            yield _server_events(messages(event))

        def error_text(error: InputError) -> str:
            # Python's urllib takes a cut between events for a normal end, so the cut is made inside one.
            return _server_events([error_json(error)]) + ("data: {" if abort else "")

        return await streamed(self._request, pieces(), "text/event-stream", error_text, abort=abort)

    async def _ask(self, parts: list[Part], branch: Branch) -> None:
        await self._call.ask(parts, branch, self.model, session_key(self._caller, parts, branch))


Opener = Callable[[Request], AsyncIterator[Exchange]]


def image_in(url: str, param: str, limits: Limits) -> LocalImage:
    """Returns the image in a `data:` URL. Raises InputError."""
    header, _, encoded = url.strip().partition(",")
    try:
        if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
            raise InputError("bad_frame", "an image must be a `data:...;base64,` URL; no other is fetched")
        digits = len(encoded) - sum(map(encoded.count, "\r\n ="))
        limits.enforce("max_image_bytes", digits * 3 // 4, "bytes in the image")
        try:
            data = base64.urlsafe_b64decode(encoded + "==")  # either alphabet, padded or not
        except ValueError as error:
            raise InputError("bad_frame", f"the image is not valid base64: {error}") from None
        return encoded_image(data, limits)
    except InputError as error:
        raise InputError(error.code, f"{param}: {error}", param=param) from None


def _server_events(messages: list[Any]) -> str:
    """Returns a server-sent event for each message."""
    return "".join(f"data: {m if isinstance(m, str) else json.dumps(m)}\n\n" for m in messages)


def exchange_opener(backend: Backend, settings: Settings) -> Opener:
    """Returns a FastAPI dependency that admits a call, and keeps it open until the reply has been sent."""

    async def open_exchange(request: Request) -> AsyncIterator[Exchange]:
        with ExitStack() as stack:
            try:
                call = stack.enter_context(backend.call())
            except InputError:
                # A client that is still sending would never see the refusal, so its body is read first.
                async for _ in body_chunks(request, backend.limits, "max_request_bytes"):
                    pass
                raise
            yield Exchange(request, call, backend.limits, caller_of(request, settings))

    return open_exchange
