"""The files of `watch --csv` and `--visits`."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from stream_service.storage.results.csv_format import CsvFormat


class Table:
    """A CSV file. Each row is written at once, so that a kill loses none."""

    def __init__(self, file: BinaryIO, form: CsvFormat) -> None:
        self._file, self._form = file, form
        self._write(form.header)

    def add(self, row: Mapping[str, Any]) -> None:
        self._write(self._form.lines([row]))

    def _write(self, line: bytes) -> None:
        self._file.write(line)
        self._file.flush()
