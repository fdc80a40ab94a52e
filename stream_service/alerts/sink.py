"""Where an alert is recorded before it is announced."""

import asyncio
from pathlib import Path
from typing import Protocol

from stream_service.errors import InputError
from stream_service.events import AlertEvent, OpenAlert


class AlertSink(Protocol):
    """Records alerts. Its methods raise InputError."""

    retries: bool  # whether an alert that cannot be recorded waits until it can, or is dropped

    def unended(self) -> list[OpenAlert]:
        """Returns the alerts that a former run left open."""

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> str | None:
        """Records an alert's start and its picture. Returns where the picture can be had."""

    async def complete(self, alert: AlertEvent) -> None:
        """Records that a started alert is ready to be announced, with its description if it has one."""

    async def end(self, alert: AlertEvent) -> None:
        """Records an alert's end."""


class FolderSink:
    """The sink of a command that has no database. It saves alerts' pictures, if it is given a folder."""

    retries = False

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def unended(self) -> list[OpenAlert]:
        return []

    async def start(self, alert: AlertEvent, jpeg: bytes | None, cooldown_s: float) -> str | None:
        if not (self._folder and jpeg):
            return None
        file = self._folder / f"{alert['query']}-{alert['frame']}-{alert['id']}.jpg"
        try:
            await asyncio.to_thread(file.write_bytes, jpeg)
        except OSError as error:
            raise InputError("storage_failed", f"cannot write {file}: {error.strerror}") from None
        return str(file)

    async def complete(self, alert: AlertEvent) -> None:
        pass

    async def end(self, alert: AlertEvent) -> None:
        pass
