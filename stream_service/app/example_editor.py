"""The API's way to read and change a query's examples."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from stream_service.app.backend import Backend
from stream_service.errors import InputError
from stream_service.events import AlertEvent, now_as_text
from stream_service.queries.examples import Example, Value, checked_value, read_examples
from stream_service.queries.spec import Query
from stream_service.queries.stream_spec import StreamSpec
from stream_service.sources.mask import Mask
from stream_service.storage.alerts import AlertStore
from stream_service.storage.examples import ExampleStore
from stream_service.storage.streams import StreamStore
from stream_service.streams.manager import no_such_stream
from stream_service.teaching.frames import masked_jpeg, object_jpeg
from stream_service.teaching.lesson import LessonReport

_SUGGESTED_FIELDS = ("frame", "time", "value", "probability", "unfamiliar", "object")


class ExampleEditor:
    """Stores examples, and gives them to the node that answers their query. Its methods raise InputError."""

    def __init__(
        self, backend: Backend, store: ExampleStore, streams: StreamStore, alerts: AlertStore
    ) -> None:
        self._backend, self._store, self._streams, self._alerts = backend, store, streams, alerts

    async def start(self, from_settings: dict[str, StreamSpec]) -> None:
        """Reads the settings' examples, and hands all examples out. Call it before any stream starts."""
        written = {stream_id: [q.written for q in spec.queries] for stream_id, spec in from_settings.items()}
        written |= {stream_id: stored["queries"] for stream_id, stored in self._streams.stored.items()}
        await self._store.bind_migrated(
            {(stream, q["id"]): q.get("prompt", "") for stream, queries in written.items() for q in queries}
        )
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
        self,
        stream_id: str,
        query_id: str,
        value: Any,
        image: Callable[[], Awaitable[bytes]],
        *,
        replaces: bool = False,
    ) -> dict[str, Any]:
        """Stores an example, and returns it once it is in use. `image` gives its JPEG."""
        query = self._query(stream_id, query_id)
        if cause := (await self._backend.lesson(stream_id, query)).unavailable:
            raise InputError("bad_query", cause)
        value = _checked(value, query.choices)
        return await self._add(stream_id, query_id, value, await image(), query.prompt, replaces=replaces)

    async def add_alert(self, stream_id: str, query_id: str, value: Any, alert_id: str) -> dict[str, Any]:
        """Like `add`, with an alert's image. A second verdict on an alert replaces the first.

        A verdict on the query's own alert is about that alert's wording, which the query may no longer have.
        """
        alert, jpeg = await self._alerts.with_image(alert_id)
        jpeg = await masked_jpeg(jpeg, await self._streams.mask_of_pictures(alert["stream"]))
        is_own = (alert["stream"], alert["query"]) == (stream_id, query_id)
        query = self._running(stream_id, query_id)
        if query.each if query else is_own and "object" in alert:
            jpeg = await self._crop_of_object(alert, jpeg)

        async def image() -> bytes:
            return jpeg

        is_about_the_past = alert["prompt"] != self._wording(stream_id, query_id)
        if not (is_own and is_about_the_past and alert["kind"] in ("yes_no", "choice")):
            return await self.add(stream_id, query_id, value, image, replaces=True)
        self._backend.limits.enforce("max_prompt_chars", len(str(value)), "characters in the value")
        choices = [str(value).strip()] if alert["kind"] == "choice" else None  # they are not known now
        value = _checked(value, choices)
        return await self._add(stream_id, query_id, value, jpeg, alert["prompt"], replaces=True)

    def mask_for(self, stream_id: str, query_id: str) -> Mask:
        """Returns the mask for an image that is given as an example. An object's crop is no whole frame."""
        return () if self._query(stream_id, query_id).each else self._streams.mask_of(stream_id)

    async def _crop_of_object(self, alert: AlertEvent, jpeg: bytes) -> bytes:
        if "object" not in alert:
            raise InputError(
                "bad_request", "a query with `each` needs an alert about one object", param="alert"
            )
        return await object_jpeg(jpeg, alert["object"])

    async def _add(
        self, stream_id: str, query_id: str, value: Value, jpeg: bytes, prompt: str | None, *, replaces: bool
    ) -> dict[str, Any]:
        example = Example(uuid.uuid4().hex, value, jpeg, prompt or "", now_as_text())
        await self._store.add(stream_id, query_id, example, replaces=replaces)
        await self._hand_out(stream_id, query_id)
        return self._describe(example, stream_id, query_id)

    async def keep(self, stream_id: str, query_id: str) -> None:
        """Makes the examples of a query's earlier wordings teach its present one."""
        await self._store.bind(stream_id, query_id, self._query(stream_id, query_id).prompt or "")
        await self._hand_out(stream_id, query_id)

    def describe_all(self) -> list[dict[str, Any]]:
        """Returns each query that has examples, also those that no stream runs any more."""
        return [
            {"stream": stream_id, "query": query_id, "prompt": examples[-1].prompt, "count": len(examples)}
            | {"running": bool(self._running(stream_id, query_id))}
            | {"examples": f"{_path(stream_id, query_id)}/examples"}
            for stream_id, by_query in self._store.by_stream.items()
            for query_id, examples in by_query.items()
            if examples
        ]

    async def describe(self, stream_id: str, query_id: str) -> dict[str, Any]:
        examples, path = self._store.of(stream_id, query_id), _path(stream_id, query_id)
        if query := self._running(stream_id, query_id) if examples else self._query(stream_id, query_id):
            unavailable, report, suggested = await self._backend.lesson(stream_id, query)
        else:
            unavailable, report, suggested = "the query is not running", LessonReport(False, {}, []), []
        listed = [self._describe(each, stream_id, query_id) for each in examples]
        used = [each["value"] for each in listed if each["used"]]
        return {
            "examples": [each | {"right": report.right.get(each["id"])} for each in listed],
            "unused": len(listed) - len(used),
            "taught": report.is_taught,
            "right": sum(report.right.values()) if report.is_taught else None,
            "checked": len(report.right),
            "needs": [value for value in (query.taught_values if query else ()) if value not in used],
            "warnings": report.warnings,
            "unavailable": unavailable,
            "suggestions": [
                {name: event.get(name) for name in _SUGGESTED_FIELDS}
                | {"picture": f"{path}/frames/{event['frame']}" + _object_parameter(event.get("object"))}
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
        await self._remove(stream_id, query_id, lambda each: example_id in (None, each.id))

    async def remove_unused(self, stream_id: str, query_id: str) -> None:
        """Removes the examples of a query's earlier wordings."""
        wording = self._wording(stream_id, query_id)
        await self._remove(stream_id, query_id, lambda each: not each.is_for(wording))

    async def remove_stream(self, stream_id: str) -> None:
        for query_id in list(self._store.by_stream.get(stream_id, {})):
            await self.remove(stream_id, query_id)

    async def _remove(self, stream_id: str, query_id: str, is_chosen: Callable[[Example], bool]) -> None:
        if self._store.of(stream_id, query_id):
            await self._store.remove(stream_id, query_id, is_chosen)
            await self._hand_out(stream_id, query_id)

    async def _hand_out(self, stream_id: str, query_id: str) -> None:
        await self._backend.teach(stream_id, query_id, self._store.of(stream_id, query_id))

    def _running(self, stream_id: str, query_id: str) -> Query | None:
        queries = summary.config.queries if (summary := self._streams.summaries.get(stream_id)) else ()
        return next((query for query in queries if query.id == query_id), None)

    def _wording(self, stream_id: str, query_id: str) -> str | None:
        return query.prompt if (query := self._running(stream_id, query_id)) else None

    def _query(self, stream_id: str, query_id: str) -> Query:
        if stream_id not in self._streams.summaries:
            raise no_such_stream(stream_id)
        if not (query := self._running(stream_id, query_id)):
            raise InputError("not_found", f"the stream {stream_id!r} has no query {query_id[:80]!r}")
        return query

    def _describe(self, example: Example, stream_id: str, query_id: str) -> dict[str, Any]:
        return {
            "id": example.id,
            "value": example.value,
            "time": example.time,
            "prompt": example.prompt,
            "picture": f"{_path(stream_id, query_id)}/examples/{example.id}",
            "fixed": example.time is None,
            "used": example.is_for(self._wording(stream_id, query_id)),
        }


def _checked(value: Any, choices: list[str] | None) -> Value:
    try:
        return checked_value(value, choices)
    except ValueError as error:
        raise InputError("bad_request", f"value: {error}", param="value") from None


def _object_parameter(track: object) -> str:
    return "" if track is None else f"?object={track}"


def _path(stream_id: str, query_id: str) -> str:
    return f"/v1/streams/{stream_id}/queries/{query_id}"
