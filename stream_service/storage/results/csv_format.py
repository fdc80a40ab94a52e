"""Answers as CSV, for the history's route and for `watch --csv`."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

COLUMNS = ("time", "pts", "stream", "query", "value", "probability", "count", "prompt")
HEADER = ",".join(COLUMNS).encode() + b"\r\n"

# Spreadsheets pass over white space before a formula, and East Asian ones take the wide signs too.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")


def to_csv(answers: Iterable[Mapping[str, Any]]) -> bytes:
    """Returns a line of UTF-8 for each answer, which must have all the columns."""
    text = io.StringIO()
    csv.writer(text).writerows([_cell(answer[column]) for column in COLUMNS] for answer in answers)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> object:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    if isinstance(value, bool):
        return "true" if value else "false"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
