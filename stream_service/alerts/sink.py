"""Where an alert is recorded before it is announced."""

import asyncio
from pathlib import Path
from typing import Protocol

from stream_service.clips.sink import ClipSink, FolderClips
from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert
from stream_service.storage.alerts import Links


class AlertSink(Protocol):
    """Records alerts. Its methods raise InputError."""

    retries: bool  # whether an alert that cannot be recorded waits until it can, or is dropped
    reads_source: bool  # its command reads a source itself, so its stream has one although it names none

    @property
    def clips(self) -> ClipSink | None:
        """Where alerts' clips go, or None if none are to be made."""

    def unended(self) -> list[OpenAlert]:
        """Returns the alerts that a former run left open. Some may be a `PendingAlert`."""

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        """Records an alert that awaits its verifier. `start` or `reject` follows."""

    async def reject(self, alert: AlertEvent) -> None:
        """Records that a held alert is never to be announced."""

    async def picture(self, alert_id: str) -> bytes | None:
        """Returns the picture of an alert that a former run held."""

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        """Records an alert's start and its picture. Its `clip` is not None if it is to have one."""

    async def complete(self, alert: AlertEvent) -> None:
        """Records that a started alert is ready to be announced, with its description if it has one."""

    async def end(self, alert: AlertEvent) -> None:
        """Records an alert's end."""

    def note_gap(self, alert_id: str, since: str | None) -> None:
        """Notes that a started alert is in a gap since this time, or with None that it is in none."""


class FolderSink:
    """The sink of a command that has no database. It saves pictures and clips, if it is given a folder."""

    retries = reads_source = False

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.clips = FolderClips(folder) if folder else None

    def unended(self) -> list[OpenAlert]:
        return []

    async def hold(self, alert: AlertEvent, jpeg: bytes | None) -> None:
        pass

    async def reject(self, alert: AlertEvent) -> None:
        pass

    async def picture(self, alert_id: str) -> bytes | None:
        return None

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> Links:
        clip = str(self.clips.path(alert)) if self.clips and alert.get("clip") else None
        if not (self._folder and jpeg):
            return {"snapshot": None, "clip": clip}
        file = self._folder / f"{alert['query']}-{alert['frame']}-{alert['id']}.jpg"
        try:
            await asyncio.to_thread(file.write_bytes, jpeg)
        except OSError as error:
            raise InputError("storage_failed", f"cannot write {file}: {error.strerror}") from None
        return {"snapshot": str(file), "clip": clip}

    async def complete(self, alert: AlertEvent) -> None:
        pass

    async def end(self, alert: AlertEvent) -> None:
        pass

    def note_gap(self, alert_id: str, since: str | None) -> None:
        pass
