"""Rows as CSV, for the routes and for `watch`."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

COLUMNS = ("time", "pts", "stream", "query", "value", "probability", "count", "prompt")  # of answers

Separator = Literal["comma", "semicolon"]

# Spreadsheets pass over white space before a formula, and East Asian ones take the wide signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")


class CsvFormat(NamedTuple):
    """Writes rows in UTF-8. With a `separator` they are for a spreadsheet, and otherwise for programs.

    Excel needs a byte order mark to read UTF-8. Where the decimal sign is a comma, it needs semicolons too.
    All text is then quoted, since LibreOffice would split it at either separator.
    """

    columns: Sequence[str] = COLUMNS
    separator: Separator | None = None

    @property
    def header(self) -> bytes:
        line = self._lines([self.columns], csv.QUOTE_MINIMAL)
        return line.encode("utf-8-sig" if self.separator else "utf-8", errors="replace")

    def lines(self, rows: Iterable[Mapping[str, Any]]) -> bytes:
        """Returns a line for each row. A column that a row lacks stays empty."""
        cells = ([self._cell(row.get(column)) for column in self.columns] for row in rows)
        quoting = csv.QUOTE_NONNUMERIC if self.separator else csv.QUOTE_MINIMAL
        return self._lines(cells, quoting).encode(errors="replace")

    def _lines(self, rows: Iterable[Sequence[object]], quoting: Any) -> str:
        text, delimiter = io.StringIO(), ";" if self.separator == "semicolon" else ","
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
        return text.getvalue()

    def _cell(self, value: Any) -> object:
        if isinstance(value, str):
            return f"'{value}" if _FORMULA.match(value) else value
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, float) and self.separator == "semicolon":
            return str(value).replace(".", ",")
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
