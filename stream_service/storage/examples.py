"""Keeps the examples of taught queries. Retention never deletes one."""

import asyncio
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from stream_service.errors import InputError
from stream_service.queries.examples import Example, Examples
from stream_service.settings.model import Settings
from stream_service.storage.sqlite_file import SqliteFile

_DELETE = "DELETE FROM examples WHERE id = ?"


class ExampleStore:
    """Has every example in memory, and stores those that came from no file. Methods raise InputError."""

    def __init__(self, file: SqliteFile, settings: Settings) -> None:
        self.by_stream: dict[str, Examples] = {}
        self._file, self._settings = file, settings
        self._changing = asyncio.Lock()  # or examples that come together would each find room
        self._unbound: set[str] = set()  # examples from before each belonged to a wording
        statement = (
            "SELECT is_bound, stream, query, id, value, jpeg, prompt, time FROM examples ORDER BY rowid"
        )
        for is_bound, stream, query, example_id, value, *rest in file.execute(statement):
            self.add_unstored(stream, query, Example(example_id, json.loads(value), *rest))
            self._unbound |= set() if is_bound else {example_id}

    def of(self, stream_id: str, query_id: str) -> tuple[Example, ...]:
        return self.by_stream.get(stream_id, {}).get(query_id, ())

    def add_unstored(self, stream_id: str, query_id: str, *examples: Example) -> None:
        self.by_stream.setdefault(stream_id, {})[query_id] = (*self.of(stream_id, query_id), *examples)

    async def add(self, stream_id: str, query_id: str, example: Example, *, replaces: bool = False) -> None:
        """Stores an example. With `replaces`, it takes the place of those with its image and wording."""

        def is_replaced(each: Example) -> bool:
            return replaces and bool(each.time) and (each.jpeg, each.prompt) == (example.jpeg, example.prompt)

        async with self._changing:
            replaced = {each.id for each in self.of(stream_id, query_id) if is_replaced(each)}
            self._check_room(len(self.of(stream_id, query_id)) + 1 - len(replaced), example)
            row = (example.id, stream_id, query_id, json.dumps(example.value), example.time, example.prompt)
            insert = ("INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, 1)", *row, example.jpeg)
            await self._file.write(self._file.commit, *((_DELETE, each) for each in replaced), insert)
            self._drop(stream_id, query_id, replaced)
            self.add_unstored(stream_id, query_id, example)

    async def remove(self, stream_id: str, query_id: str, is_chosen: Callable[[Example], bool]) -> None:
        """Removes the chosen ones of a query's stored examples."""
        async with self._changing:
            if ids := {each.id for each in self.of(stream_id, query_id) if each.time and is_chosen(each)}:
                await self._file.write(self._file.commit, *((_DELETE, each) for each in ids))
                self._drop(stream_id, query_id, ids)

    async def bind(self, stream_id: str, query_id: str, prompt: str) -> None:
        """Makes all of a query's examples teach this wording."""
        async with self._changing:
            statement = "UPDATE examples SET prompt = ?, is_bound = 1 WHERE stream = ? AND query = ?"
            await self._file.write(self._file.commit, (statement, prompt, stream_id, query_id))
            bound = tuple(replace(each, prompt=prompt) for each in self.of(stream_id, query_id))
            self.by_stream.setdefault(stream_id, {})[query_id] = bound

    async def bind_migrated(self, wordings: Mapping[tuple[str, str], str]) -> None:
        """Binds an earlier format's examples to their query's wording, or else to that of its newest one."""
        for stream_id, by_query in self.by_stream.items():
            for query_id, examples in by_query.items():
                if any(each.id in self._unbound for each in examples):
                    await self.bind(
                        stream_id, query_id, wordings.get((stream_id, query_id), examples[-1].prompt)
                    )

    def _check_room(self, count: int, example: Example) -> None:
        self._settings.enforce("max_examples", count, "examples of a query")
        held = [each for stream in self.by_stream.values() for query in stream.values() for each in query]
        if sum(len(each.jpeg) for each in (*held, example)) > 1e6 * (most_mb := self._settings.examples_mb):
            message = f"the examples would take over {most_mb:g} MB (examples_mb); remove some"
            raise InputError("limit_exceeded", message)

    def _drop(self, stream_id: str, query_id: str, ids: Collection[str]) -> None:
        kept = tuple(each for each in self.of(stream_id, query_id) if each.id not in ids)
        self.by_stream.setdefault(stream_id, {})[query_id] = kept
