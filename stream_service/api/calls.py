"""What the OpenAI and Moondream routes share: admitting a call, reading its body, and replying."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict, Field
from starlette.requests import ClientDisconnect
from starlette.types import Send

from engine import Branch, Event, Result, Token
from stream_service.api.callers import caller_of, session_key
from stream_service.api.errors import error_body, status_of
from stream_service.api.streams import read_body
from stream_service.app.backend import Backend, CallHandle
from stream_service.errors import InputError
from stream_service.limits import Limits
from stream_service.scheduling.calls import Part
from stream_service.settings.model import Settings
from stream_service.sources.frame import LocalImage
from stream_service.sources.images import encoded_image
from stream_service.tasks import first_to_end
from stream_service.validation import Document, Integer, Number, parse_json, validate

_UPLOAD_S = 60.0  # for the body to arrive; a call counts toward `max_calls` from its first byte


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

        Clients send a `max_tokens` that suits large models, so it is lowered to what fits, and not refused.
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


B = TypeVar("B", bound=Document)


class _AbortError(Exception):
    """Raised by the body of an `_AbortableResponse` to break that response off."""


class _AbortableResponse(StreamingResponse):
    """A streamed response that can be left unfinished, which makes the server close the connection."""

    async def stream_response(self, send: Send) -> None:
        with suppress(_AbortError):
            await super().stream_response(send)


class Exchange:
    """One HTTP request, and the call that answers it."""

    def __init__(self, request: Request, call: CallHandle, limits: Limits, caller: str | None) -> None:
        self.model: str | None = None  # the name of the model that is to answer
        self._request, self._call, self._limits, self._caller = request, call, limits, caller

    async def read(self, model: type[B]) -> B:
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
            while not isinstance(event := await self._call.next_event(), Result):
                pass
            return event

        return await first_to_end(collect(), self._fail_on_disconnect())

    async def stream(
        self,
        parts: list[Part],
        branch: Branch,
        messages: Callable[[Event], list[Any]],
        *,
        abort: bool = False,
    ) -> StreamingResponse:
        """Returns the answer as server-sent events, which `messages` makes from each token and the result.

        The response starts only with the first token, so that a refusal still has its own status.
        A later failure is sent as an error event. With `abort`, for clients that ignore such an event,
        the response is then broken off.
        """

        async def begin() -> Event:
            await self._ask(parts, branch)
            return await self._call.next_event()

        async def lines(event: Event) -> AsyncIterator[str]:
            try:
                while isinstance(event, Token):
                    yield _server_events(messages(event))
                    event = await self._call.next_event()
                yield _server_events(messages(event))
            except InputError as error:
                yield _server_events([error_body(status_of(error), error.code, str(error))])
                if abort:
                    # Python's urllib takes a cut between events for the end, so the cut is made inside one.
                    yield "data: {"
                    raise _AbortError from None

        first = await first_to_end(begin(), self._fail_on_disconnect())
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return _AbortableResponse(lines(first), headers=headers, media_type="text/event-stream")

    async def _ask(self, parts: list[Part], branch: Branch) -> None:
        await self._call.ask(parts, branch, self.model, session_key(self._caller, parts, branch))

    async def _fail_on_disconnect(self) -> Any:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect


Opener = Callable[[Request], AsyncIterator[Exchange]]


async def read_json(request: Request, model: type[B], limits: Limits) -> B:
    """Returns a body that may hold images as a `model`. Raises InputError."""
    try:
        async with asyncio.timeout(_UPLOAD_S):
            body = await read_body(request, limits, "max_request_bytes")
    except TimeoutError:
        raise InputError("bad_request", f"the body did not arrive within {_UPLOAD_S:g} s") from None
    # Values are counted before parsing, which can take twenty times the body's size in memory.
    values = sum(map(body.count, (b",", b"[", b"{")))
    limits.enforce("max_request_values", values, "commas and brackets in the body")
    return validate(model, parse_json(body, "bad_request"), "bad_request")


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
                await _discard_body(request, backend.limits)
                raise
            yield Exchange(request, call, backend.limits, caller_of(request, settings))

    return open_exchange


async def _discard_body(request: Request, limits: Limits) -> None:
    """Reads the body to its end, or a client that is still sending would never see the refusal."""
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        limits.enforce("max_request_bytes", received, "bytes in the body")
