"""The table `alert_streams`: the name, origin and mask of each stream with records, even a removed one."""

import json
import re
from typing import NamedTuple

from stream_service.sources.mask import Mask, as_mask
from stream_service.storage.sqlite_file import SqliteFile

_PAGE_STREAM = re.compile(r"page-\d+(-\w+)?")  # with part of its device's id, or "-file" and a hash


class StreamLabel(NamedTuple):
    name: str | None = None
    origin: str | None = None
    mask: Mask = ()  # under which models read its older pictures


class LabelTable:
    """Its methods block. All but `update` run in their caller's transaction."""

    def __init__(self, file: SqliteFile) -> None:
        self._file = file

    def all(self) -> dict[str, StreamLabel]:
        rows = self._file.execute("SELECT * FROM alert_streams")
        return {
            key: StreamLabel(name or _page_name(key), origin, as_mask(json.loads(mask)))
            for key, name, origin, mask in rows
        }

    def update(self, stream_id: str, label: StreamLabel) -> None:
        """A masked stream gets a row even without alerts, since it may have moments."""
        statement = "UPDATE alert_streams SET name = ?, origin = ?, mask = ? WHERE id = ?"
        with self._file.connection:
            if label.mask:
                self.add(stream_id)
            self._file.execute(statement, *_row(label), stream_id)

    def add(self, stream_id: str, label: StreamLabel | None = None) -> None:
        statement = f"INSERT OR {'REPLACE' if label else 'IGNORE'} INTO alert_streams VALUES (?, ?, ?, ?)"
        self._file.execute(statement, stream_id, *_row(label or StreamLabel()))

    def rename(self, stream_id: str, new_id: str) -> None:
        """Changes a stream's id. It keeps the name that it was listed by."""
        statement = "UPDATE alert_streams SET id = ?, name = ifnull(name, id) WHERE id = ?"
        self._file.execute(statement, new_id, stream_id)

    def delete_unused(self) -> None:
        has_no_alert, guards_no_moment = (
            "id NOT IN (SELECT stream FROM alerts)",
            "mask = '[]' OR origin = 'socket'",
        )
        self._file.execute(f"DELETE FROM alert_streams WHERE {has_no_alert} AND ({guards_no_moment})")


def _row(label: StreamLabel) -> tuple[str | None, str | None, str]:
    return label.name, label.origin, json.dumps(label.mask)


def _page_name(stream_id: str) -> str | None:
    """Returns what to call a stream that the web page made, or None for any other."""
    if not (found := _PAGE_STREAM.fullmatch(stream_id)):
        return None
    return "Video file" if (found[1] or "").startswith("-file") else "Webcam"
