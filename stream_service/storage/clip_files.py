"""The folder of alerts' clips."""

import os
from functools import partial
from pathlib import Path

_ID = "[0-9a-f]" * 32


class ClipFiles:
    """A clip is `ID.part` until it is whole and on the disk, and then `ID.mp4`.

    The methods block. `write_part` may run in any thread, and the others belong to the database's.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for part in folder.glob(f"{_ID}.part"):  # what a kill left behind
            part.unlink()
        found = {file.stem: file.stat() for file in folder.glob(f"{_ID}.mp4")}
        oldest_first = sorted(found, key=lambda alert_id: found[alert_id].st_mtime_ns)
        self.sizes = {alert_id: found[alert_id].st_size for alert_id in oldest_first}

    def path(self, alert_id: str) -> Path:
        return self.folder / f"{alert_id}.mp4"

    def write_part(self, alert_id: str, mp4: bytes) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        try:
            with open(self._part(alert_id), "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(mp4)
                file.flush()
                os.fsync(file)
        except OSError:
            self.discard_part(alert_id)
            raise

    def discard_part(self, alert_id: str) -> None:
        self._part(alert_id).unlink(missing_ok=True)

    def finish_part(self, alert_id: str) -> None:
        self.sizes[alert_id] = self._part(alert_id).replace(self.path(alert_id)).stat().st_size

    def remove(self, alert_id: str) -> None:
        if alert_id in self.sizes:
            self.path(alert_id).unlink(missing_ok=True)
            del self.sizes[alert_id]

    def prune(self, most_bytes: float) -> None:
        """Removes the oldest clips until the others fit."""
        excess = sum(self.sizes.values()) - most_bytes
        while excess > 0:
            oldest = next(iter(self.sizes))
            excess -= self.sizes[oldest]
            self.remove(oldest)

    def _part(self, alert_id: str) -> Path:
        return self.path(alert_id).with_suffix(".part")
