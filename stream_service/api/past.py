"""`POST /v1/alerts/ask`: a new yes/no question, put to alerts' stored images, or to a search's matches."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from stream_service.api.alerts import Filters
from stream_service.api.errors import error_json
from stream_service.api.search import MATCHES, MOST_MATCHES
from stream_service.api.transfer import read_json, streamed, while_connected
from stream_service.app.backend import Backend
from stream_service.app.front import Front
from stream_service.errors import BadFrame, Busy, InputError
from stream_service.limits import DEFAULT
from stream_service.queries.answers import to_branch, to_value, whole_answer
from stream_service.queries.refusals import check_wording
from stream_service.queries.spec import Query
from stream_service.storage.embeddings import Entry, Scope
from stream_service.storage.history import AlertSearch
from stream_service.validation import Id, Integer, validate

_PAGE = 50
_BUSY_S = 0.2


class Inquiry(Filters):
    """The body of `POST /v1/alerts/ask`."""

    prompt: str
    model: Id | None = None
    text: str | None = None  # asks about this search's matches, and then about alerts only with `search`
    limit: Integer = Field(default=2**31, ge=1)  # of images


_Subject = tuple[Entry, Mapping[str, Any]]  # a picture, and what its line says of it


def past_routes(backend: Backend, front: Front) -> APIRouter:
    router, store = APIRouter(), front.alerts

    async def answer(query: Query, entry: Entry) -> dict[str, Any]:
        """Returns what is added to a picture's line, with an error if it is bad. Raises other errors."""
        try:
            image = await front.indexer.image(entry.stream, await front.indexer.stored_jpeg(entry))
            with backend.call() as call:
                await call.ask([image], to_branch(query, backend.limits), query.model)
                result = await whole_answer(call.next_event)
        except BadFrame as error:
            return {"answer": None, "probability": None, **error_json(error)}
        return {"answer": to_value(query, result), "probability": result.probability}

    async def alerts(search: AlertSearch) -> AsyncIterator[_Subject]:
        while True:
            page, end = await store.find(replace(search, limit=_PAGE))
            for alert in page:
                time = datetime.fromisoformat(alert["time"]).timestamp()
                line = {**alert, "alert_probability": alert.get("probability")}
                yield Entry("alerts", alert["id"], alert["stream"], time), line
            if not end:
                return
            search = replace(search, after=end)

    async def subjects(inquiry: Inquiry) -> tuple[AsyncIterator[_Subject], int]:
        """Returns the pictures to ask about, and their number."""
        search = replace(inquiry.to_search(), has_image=True)
        if inquiry.text is None:
            return alerts(search), await store.count(search)
        if search.query or search.rejected or search.after:
            raise InputError("bad_request", "text does not go with query, rejected or cursor", param="text")
        scope = Scope(search.stream, search.since, search.until)
        limit = min(inquiry.limit, MOST_MATCHES) if "limit" in inquiry.model_fields_set else MATCHES
        matches = (await front.searcher.find(inquiry.text, scope, limit)).matches
        ids = [entry.id for entry in matches if entry.kind == "alerts"]
        others = replace(search, without=ids)

        async def both() -> AsyncIterator[_Subject]:
            for subject in matches.items():
                yield subject
            if search.text:
                async for other in alerts(others):
                    yield other

        return both(), len(matches) + (await store.count(others) if search.text else 0)

    async def answers(query: Query, asked: AsyncIterator[_Subject], total: int) -> AsyncGenerator[str, None]:
        """Asks about one image at a time, as a call, so that cameras keep their share of the model."""
        for done in range(total):
            if not (subject := await anext(asked, None)):
                return
            while True:
                try:
                    answered = await answer(query, subject[0])
                    break
                except Busy:
                    if not done:  # once the reply has begun, wait for a free call
                        raise
                await asyncio.sleep(_BUSY_S)
            yield _as_line({**subject[1], **answered})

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
        asked, count = await while_connected(request, subjects(inquiry))
        lines = answers(query, asked, total := min(count, inquiry.limit))
        reply = await streamed(request, lines, "application/x-ndjson", lambda e: _as_line(error_json(e)))
        reply.headers["X-Total-Count"] = str(total)
        return reply

    return router


def _as_line(value: object) -> str:
    return f"{json.dumps(value)}\n"
