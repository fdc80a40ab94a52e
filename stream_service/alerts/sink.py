"""Where an alert goes before it is announced."""

import asyncio
from pathlib import Path
from typing import Any

from stream_service.errors import InputError

Alert = dict[str, Any]  # an `alert` event


class Keeper:
    """This one keeps only pictures, and those only if it has a folder. Methods raise InputError."""

    is_patient = False  # whether an alert that cannot be kept waits until it can

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def unended(self) -> list[Alert]:
        """Those that a former run left open."""
        return []

    async def start(self, alert: Alert, jpeg: bytes | None, cooldown_s: float) -> str | None:
        """Returns where the picture is."""
        if not (self._folder and jpeg):
            return None
        file = self._folder / f"{alert['query']}-{alert['frame']}-{alert['id']}.jpg"
        try:
            await asyncio.to_thread(file.write_bytes, jpeg)
        except OSError as error:
            raise InputError("storage_failed", f"cannot write {file}: {error.strerror}") from None
        return str(file)

    async def complete(self, alert: Alert) -> None:
        """It has its description, if it is to get one."""

    async def end(self, alert: Alert) -> None:
        """`alert` is the event of its end."""
