"""Where finished clips go."""

import asyncio
from pathlib import Path
from typing import Protocol

from stream_service.errors import InputError
from stream_service.events import AlertEvent


class ClipSink(Protocol):
    closing_s: float  # how long a node that is stopping goes on with its unfinished clips

    def expect(self, alert_id: str, within_s: float) -> None:
        """Notes that this alert's clip is being made. `store` follows within that time."""

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        """Stores an alert's clip, or with None notes that there will be none. Raises InputError."""


class FolderClips:
    """The `ClipSink` of a command that has no database. It names clips as it does alerts' pictures."""

    closing_s = 300.0

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, alert: AlertEvent) -> Path:
        return self._folder / f"{alert['query']}-{alert['frame']}-{alert['id']}.mp4"

    def expect(self, alert_id: str, within_s: float) -> None:
        pass

    async def store(self, alert: AlertEvent, mp4: bytes | None) -> None:
        if mp4:
            await asyncio.to_thread(_write, self.path(alert), mp4)


def _write(file: Path, mp4: bytes) -> None:
    part = file.with_suffix(".part")
    try:
        part.write_bytes(mp4)
        part.replace(file)
    except OSError as error:
        part.unlink(missing_ok=True)
        raise InputError("storage_failed", f"cannot write {file}: {error.strerror}") from None
