"""The table `alert_streams`: the name and origin of each stream that has alerts, even a removed one."""

import re
from typing import NamedTuple

from stream_service.storage.sqlite_file import SqliteFile

_PAGE_STREAM = re.compile(r"page-\d+(-\w+)?")  # with part of its device's id, or "-file" and a hash


class StreamLabel(NamedTuple):
    name: str | None = None
    origin: str | None = None


class LabelTable:
    """Its methods block. All but `update` run in their caller's transaction."""

    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def all(self) -> dict[str, StreamLabel]:
        rows = self._file.execute("SELECT * FROM alert_streams")
        return {key: StreamLabel(name or _page_name(key), origin) for key, name, origin in rows}

    def update(self, stream_id: str, label: StreamLabel) -> None:
        self._file.commit(("UPDATE alert_streams SET name = ?, origin = ? WHERE id = ?", *label, stream_id))

    def add(self, stream_id: str, label: StreamLabel | None = None) -> None:
        statement = f"INSERT OR {'REPLACE' if label else 'IGNORE'} INTO alert_streams VALUES (?, ?, ?)"
        self._file.execute(statement, stream_id, *(label or StreamLabel()))

    def rename(self, stream_id: str, new_id: str) -> None:
        """Changes a stream's id. It keeps the name that it was listed by."""
        statement = "UPDATE alert_streams SET id = ?, name = ifnull(name, id) WHERE id = ?"
        self._file.execute(statement, new_id, stream_id)

    def delete_unused(self) -> None:
        self._file.execute("DELETE FROM alert_streams WHERE id NOT IN (SELECT stream FROM alerts)")


def _page_name(stream_id: str) -> str | None:
    """Returns what to call a stream that the web page made, or None for any other."""
    if not (found := _PAGE_STREAM.fullmatch(stream_id)):
        return None
    return "Video file" if (found[1] or "").startswith("-file") else "Webcam"
