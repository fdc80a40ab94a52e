"""`POST /v1/alerts/ask`: a new yes/no question, put to the stored images of alerts."""

import asyncio
import json
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from stream_service.alerts import questions
from stream_service.api.alerts import Filters
from stream_service.api.errors import error_json
from stream_service.api.transfer import read_json, streamed
from stream_service.app.backend import Backend
from stream_service.errors import BadFrame, Busy, InputError
from stream_service.limits import DEFAULT
from stream_service.queries.answers import to_branch, to_value, whole_answer
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import Query
from stream_service.storage.alerts import AlertStore
from stream_service.storage.history import AlertSearch, ListedAlert
from stream_service.storage.streams import StreamStore
from stream_service.validation import Id, Integer, validate

_PAGE = 50
_BUSY_S = 0.2


class Inquiry(Filters):
    """The body of `POST /v1/alerts/ask`."""

    prompt: str
    model: Id | None = None
    limit: Integer = Field(default=2**31, ge=1)  # of images


def past_routes(backend: Backend, store: AlertStore, streams: StreamStore) -> APIRouter:
    router = APIRouter()

    async def answer(query: Query, alert: ListedAlert) -> dict[str, Any]:
        """Returns an alert's line of the reply, with an error if its image is bad. Raises other errors."""
        line = {**alert, "alert_probability": alert.get("probability")}
        try:
            if not (jpeg := await store.picture(alert["id"])):
                raise InputError("bad_frame", "its picture is gone")
            with backend.call() as call:
                mask = streams.mask_of(alert["stream"])
                await questions.ask(call, jpeg, mask, to_branch(query, backend.limits), query.model)
                result = await whole_answer(call.next_event)
        except BadFrame as error:
            return {**line, "answer": None, "probability": None, **error_json(error)}
        return {**line, "answer": to_value(query, result), "probability": result.probability}

    async def answers(query: Query, search: AlertSearch, total: int) -> AsyncGenerator[str, None]:
        """Asks about one image at a time, as a call, so that cameras keep their share of the model."""
        done = 0
        while done < total:
            page, end = await store.find(replace(search, limit=min(_PAGE, total - done)))
            for alert in page:
                while True:
                    try:
                        line = await answer(query, alert)
                        break
                    except Busy:
                        if not done:  # once the reply has begun, wait for a free call
                            raise
                    await asyncio.sleep(_BUSY_S)
                done += 1
                yield _as_line(line)
            if not end:
                return
            search = replace(search, after=end)

    @router.post("/v1/alerts/ask")
    async def ask_the_past(request: Request) -> StreamingResponse:
        limits = backend.limits
        inquiry = await read_json(request, Inquiry, limits, "max_json_bytes")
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
        reply = await streamed(request, lines, "application/x-ndjson", lambda e: _as_line(error_json(e)))
        reply.headers["X-Total-Count"] = str(total)
        return reply

    return router


def _as_line(value: object) -> str:
    return f"{json.dumps(value)}\n"
