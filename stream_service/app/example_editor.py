"""The API's way to read and change a query's examples."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.events import now_as_text
from stream_service.queries.examples import Example, Value, checked_value, read_examples
from stream_service.queries.spec import Query, StreamSpec
from stream_service.storage.examples import ExampleStore
from stream_service.storage.streams import StreamStore
from stream_service.streams.manager import no_such_stream

_SUGGESTED_FIELDS = ("frame", "time", "value", "probability", "unfamiliar")


class ExampleEditor:
    """Stores examples, and gives them to the node that answers their query. Its methods raise InputError."""

    def __init__(self, backend: Backend, store: ExampleStore, streams: StreamStore) -> None:
        self._backend, self._store, self._streams = backend, store, streams

    async def start(self, from_settings: dict[str, StreamSpec]) -> None:
        """Reads the settings' examples, and hands all examples out. Call it before any stream starts."""
        for stream_id, spec in from_settings.items():
            for query in spec.queries:
                if query.examples:
                    read = await asyncio.to_thread(
                        read_examples, query.examples, query.prompt or "", self._backend.limits
                    )
                    self._store.add_unstored(stream_id, query.id, *read)
        for stream_id, examples in self._store.by_stream.items():
            for query_id in examples:
                await self._hand_out(stream_id, query_id)

    async def add(
        self, stream_id: str, query_id: str, value: Any, picture: Callable[[], Awaitable[bytes]]
    ) -> dict[str, Any]:
        """Stores an example, and returns it once it is in use. `picture` gives its JPEG."""
        query = self._query(stream_id, query_id)
        if cause := (await self._backend.lesson(stream_id, query)).unavailable:
            raise InputError("bad_query", cause)
        value = _checked(value, query.choices)
        return await self._add(stream_id, query_id, value, await picture(), query.prompt)

    async def add_alert(self, stream_id: str, query_id: str, value: Any, alert_id: str) -> dict[str, Any]:
        """Like `add`, with an alert's picture. The alert's own stream may be away, as a closed page's is."""
        alert, jpeg = await self._store.alert(alert_id)

        async def picture() -> bytes:
            return jpeg

        is_own = (alert["stream"], alert["query"]) == (stream_id, query_id) and "object" not in alert
        if stream_id in self._streams.summaries or not (is_own and alert["kind"] in ("yes_no", "choice")):
            return await self.add(stream_id, query_id, value, picture)
        self._backend.limits.enforce("max_prompt_chars", len(str(value)), "characters in the value")
        choices = [str(value).strip()] if alert["kind"] == "choice" else None  # they are not known now
        return await self._add(stream_id, query_id, _checked(value, choices), jpeg, alert["prompt"])

    async def _add(
        self, stream_id: str, query_id: str, value: Value, jpeg: bytes, prompt: str | None
    ) -> dict[str, Any]:
        example = Example(uuid.uuid4().hex, value, jpeg, prompt or "", now_as_text())
        await self._store.add(stream_id, query_id, example)
        await self._hand_out(stream_id, query_id)
        return _describe(example, _path(stream_id, query_id))

    async def describe(self, stream_id: str, query_id: str) -> dict[str, Any]:
        query, path = self._query(stream_id, query_id), _path(stream_id, query_id)
        unavailable, report, suggested = await self._backend.lesson(stream_id, query)
        examples = self._store.of(stream_id, query_id)
        return {
            "examples": [_describe(each, path) | {"right": report.right.get(each.id)} for each in examples],
            "taught": report.is_taught,
            "right": sum(report.right.values()) if report.is_taught else None,
            "checked": len(report.right),
            "needs": [v for v in query.taught_values if all(each.value != v for each in examples)],
            "warnings": report.warnings,
            "unavailable": unavailable,
            "suggestions": [
                {name: event.get(name) for name in _SUGGESTED_FIELDS}
                | {"picture": f"{path}/frames/{event['frame']}"}
                for event in suggested
            ],
        }

    def find(self, stream_id: str, query_id: str, example_id: str) -> Example:
        for example in self._store.of(stream_id, query_id):
            if example.id == example_id:
                return example
        raise InputError("not_found", f"the query has no example {example_id[:80]!r}")

    async def remove(self, stream_id: str, query_id: str, example_id: str | None = None) -> None:
        """Removes one example, or all of a query's that came from no file."""
        if example_id and not self.find(stream_id, query_id, example_id).time:
            raise InputError("bad_request", "this example is in the settings file; remove it there")
        if self._store.of(stream_id, query_id):
            await self._store.remove(stream_id, query_id, example_id)
            await self._hand_out(stream_id, query_id)

    async def remove_stream(self, stream_id: str) -> None:
        for query_id in list(self._store.by_stream.get(stream_id, {})):
            await self.remove(stream_id, query_id)

    async def _hand_out(self, stream_id: str, query_id: str) -> None:
        await self._backend.teach(stream_id, query_id, self._store.of(stream_id, query_id))

    def _query(self, stream_id: str, query_id: str) -> Query:
        if not (summary := self._streams.summaries.get(stream_id)):
            raise no_such_stream(stream_id)
        for query in summary.config.queries:
            if query.id == query_id:
                return query
        raise InputError("not_found", f"the stream {stream_id!r} has no query {query_id[:80]!r}")


def _checked(value: Any, choices: list[str] | None) -> Value:
    try:
        return checked_value(value, choices)
    except ValueError as error:
        raise InputError("bad_request", f"value: {error}", param="value") from None


def _path(stream_id: str, query_id: str) -> str:
    return f"/v1/streams/{stream_id}/queries/{query_id}"


def _describe(example: Example, path: str) -> dict[str, Any]:
    given = {"id": example.id, "value": example.value, "time": example.time, "prompt": example.prompt}
    return given | {"picture": f"{path}/examples/{example.id}", "fixed": example.time is None}
