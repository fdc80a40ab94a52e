"""The file of `watch --csv`."""

from collections.abc import Sequence
from typing import BinaryIO

from stream_service.events import ResultEvent
from stream_service.queries.spec import Query
from stream_service.storage.results.csv_format import HEADER, to_csv
from stream_service.streams.changes import count_of


class Table:
    """Has a row for each result. Each is written at once, so that a kill loses none."""

    def __init__(self, file: BinaryIO, queries: Sequence[Query]) -> None:
        self._file, self._queries = file, {query.id: query for query in queries}
        self._write(HEADER)

    def add(self, result: ResultEvent) -> None:
        self._write(to_csv([{**result, "count": count_of(self._queries[result["query"]], result["value"])}]))

    def _write(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()
