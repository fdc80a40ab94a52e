"""Keeps the examples of taught queries. Retention never deletes one."""

import json

from stream_service.errors import InputError
from stream_service.events import AlertEvent
from stream_service.queries.examples import Example, Examples
from stream_service.settings.model import Settings
from stream_service.storage.alerts import AlertStore


class ExampleStore:
    """Has every example in memory, and stores those that came from no file. Methods raise InputError."""

    def __init__(self, alerts: AlertStore, settings: Settings) -> None:
        self.by_stream: dict[str, Examples] = {}
        self._alerts, self._settings = alerts, settings  # the alerts' thread alone may use the database
        statement = "SELECT stream, query, id, value, jpeg, prompt, time FROM examples ORDER BY rowid"
        for stream_id, query_id, example_id, value, *rest in alerts.database.connection.execute(statement):
            self.add_unstored(stream_id, query_id, Example(example_id, json.loads(value), *rest))

    def of(self, stream_id: str, query_id: str) -> tuple[Example, ...]:
        return self.by_stream.get(stream_id, {}).get(query_id, ())

    def add_unstored(self, stream_id: str, query_id: str, *examples: Example) -> None:
        self.by_stream.setdefault(stream_id, {})[query_id] = (*self.of(stream_id, query_id), *examples)

    async def add(self, stream_id: str, query_id: str, example: Example) -> None:
        self._settings.enforce("max_examples", len(self.of(stream_id, query_id)) + 1, "examples of a query")
        held = [each for stream in self.by_stream.values() for query in stream.values() for each in query]
        if sum(len(each.jpeg) for each in (*held, example)) > 1e6 * self._settings.examples_mb:
            message = (
                f"the examples would take over {self._settings.examples_mb:g} MB (examples_mb); remove some"
            )
            raise InputError("limit_exceeded", message)
        row = (example.id, stream_id, query_id, json.dumps(example.value), example.time, example.prompt)
        statement = "INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?)"
        await self._alerts.write(self._write, statement, [(*row, example.jpeg)])
        self.add_unstored(stream_id, query_id, example)

    async def remove(self, stream_id: str, query_id: str, example_id: str | None = None) -> None:
        """Removes one stored example, or all of a query's."""
        ids = {
            each.id for each in self.of(stream_id, query_id) if each.time and example_id in (None, each.id)
        }
        if not ids:
            return
        await self._alerts.write(self._write, "DELETE FROM examples WHERE id = ?", [(each,) for each in ids])
        self.by_stream[stream_id][query_id] = tuple(
            e for e in self.of(stream_id, query_id) if e.id not in ids
        )

    async def alert(self, alert_id: str) -> tuple[AlertEvent, bytes]:
        """Returns an alert's start, and its picture."""
        execute, statement = (
            self._alerts.database.connection.execute,
            "SELECT started FROM alerts WHERE id = ?",
        )
        row = await self._alerts.read(lambda: execute(statement, (alert_id,)).fetchone())
        if not (row and (jpeg := await self._alerts.picture(alert_id))):
            raise InputError("not_found", "there is no such alert, or it has no picture", param="alert")
        return json.loads(row[0]), jpeg

    def _write(self, statement: str, rows: list[tuple[object, ...]]) -> None:
        with self._alerts.database.connection as db:
            db.executemany(statement, rows)
