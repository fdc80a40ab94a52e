"""`POST /v1/alerts/ask`: a new yes/no question, put to the stored pictures of alerts."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NoReturn

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.requests import ClientDisconnect

from stream_service.alerts import questions
from stream_service.api.alerts import Filters
from stream_service.api.errors import error_body, status_of
from stream_service.api.streams import read_body
from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.limits import DEFAULT
from stream_service.queries.answers import to_branch, to_value
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import Query
from stream_service.storage.alerts import AlertStore
from stream_service.storage.history import AlertSearch, ListedAlert
from stream_service.tasks import first_to_end
from stream_service.validation import Id, Integer, parse_json, validate

_PAGE = 50
_BUSY_S = 0.2


class Inquiry(Filters):
    """The body of `POST /v1/alerts/ask`."""

    prompt: str
    model: Id | None = None
    limit: Integer = Field(default=2**31, ge=1)  # of pictures


def past_routes(backend: Backend, store: AlertStore) -> APIRouter:
    router = APIRouter()

    async def answer(query: Query, alert: ListedAlert) -> dict[str, Any]:
        """Returns an alert's line. Only a fault of its own picture is put in that; others are raised."""
        line = {**alert, "alert_probability": alert.get("probability")}
        try:
            if not (jpeg := await store.picture(alert["id"])):
                raise InputError("bad_frame", "its picture is gone")
            with backend.call() as call:
                await questions.ask(call, jpeg, to_branch(query, backend.limits), query.model)
                result = await questions.answer(call)
        except InputError as error:
            if error.code != "bad_frame":
                raise
            return {**line, "answer": None, "probability": None, **_error(error)}
        return {**line, "answer": to_value(query, result), "probability": result.probability}

    async def answers(query: Query, search: AlertSearch, total: int) -> AsyncGenerator[dict[str, Any], None]:
        """Asks about one picture at a time, as a call, so that cameras keep their share of the model."""
        done = 0
        while done < total:
            page, end = await store.find(replace(search, limit=min(_PAGE, total - done)))
            for alert in page:
                while True:
                    try:
                        line = await answer(query, alert)
                        break
                    except InputError as error:
                        if error.code != "busy" or not done:  # once begun, it waits for other callers
                            raise
                    await asyncio.sleep(_BUSY_S)
                done += 1
                yield line
            if not end:
                return
            search = replace(search, after=end)

    @router.post("/v1/alerts/ask")
    async def ask_the_past(request: Request) -> StreamingResponse:
        limits = backend.limits
        inquiry = validate(
            Inquiry, parse_json(await read_body(request, limits), "bad_request"), "bad_request"
        )
        limits.enforce("max_prompt_chars", len(inquiry.prompt), "characters in the prompt", param="prompt")
        limits.check_model(inquiry.model, "model")
        query = validate(
            Query, {"kind": "yes_no", "prompt": inquiry.prompt, "model": inquiry.model}, "bad_query"
        )
        infos = {model.name: model.info for model in backend.health().models}
        check_wording(query, infos.get(query.model or DEFAULT))
        search = replace(inquiry.to_search(), has_image=True)
        total = min(await store.count(search), inquiry.limit)
        lines = answers(query, search, total)

        async def first_line() -> dict[str, Any] | None:
            return await anext(lines, None)

        first = await first_to_end(first_line(), _fail_on_disconnect(request))  # a refusal gets its status
        headers = {"X-Total-Count": str(total), "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(_as_text(first, lines), headers=headers, media_type="application/x-ndjson")

    return router


async def _as_text(
    first: dict[str, Any] | None, rest: AsyncGenerator[dict[str, Any], None]
) -> AsyncIterator[str]:
    async with aclosing(rest):
        try:
            line = first
            while line:
                yield f"{json.dumps(line)}\n"
                line = await anext(rest, None)
        except InputError as error:
            yield f"{json.dumps(_error(error))}\n"


def _error(error: InputError) -> dict[str, object]:
    return error_body(status_of(error), error.code, str(error))


async def _fail_on_disconnect(request: Request) -> NoReturn:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
