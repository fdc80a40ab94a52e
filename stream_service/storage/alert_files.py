"""The folders of alerts' snapshots, pictures and clips. The methods block."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_ID = "[0-9a-f]" * 32


class AlertFiles:
    """A folder with one file for each alert. A file is `ID.part` until both it and its alert are stored.

    So what a kill leaves behind can be told from files whose database is lost.
    """

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self._suffix = folder, suffix

    def path(self, alert_id: str) -> Path:
        return self.folder / f"{alert_id}{self._suffix}"

    def part(self, alert_id: str) -> Path:
        return self.folder / f"{alert_id}.part"

    def read(self, alert_id: str) -> bytes | None:
        return file.read_bytes() if (file := self.path(alert_id)).exists() else None

    def write_part(self, alert_id: str, data: bytes) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        try:
            with open(self.part(alert_id), "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file)
        except OSError:
            self.part(alert_id).unlink(missing_ok=True)
            raise

    @contextmanager
    def adding(self, alert_id: str, data: bytes) -> Iterator[None]:
        """Writes a file, which gets its name once the block has stored its alert."""
        self.write_part(alert_id, data)
        try:
            yield
        except BaseException:
            self.part(alert_id).unlink(missing_ok=True)
            raise
        self.part(alert_id).replace(self.path(alert_id))

    def remove(self, alert_id: str) -> None:
        self.path(alert_id).unlink(missing_ok=True)

    def tidy(self, is_whole: Callable[[str], bool]) -> list[Path]:
        """Finishes or undoes what a kill interrupted, and returns the files."""
        for part in self.folder.glob(f"{_ID}.part"):
            part.replace(self.path(part.stem)) if is_whole(part.stem) else part.unlink()
        return list(self.folder.glob(f"{_ID}{self._suffix}"))


class ClipFiles(AlertFiles):
    """The clips, with their sizes, oldest first."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, ".mp4")
        found = [(file.stat(), file.stem) for file in self.tidy(lambda _: False)]
        self.sizes = {key: stat.st_size for stat, key in sorted(found, key=lambda each: each[0].st_mtime_ns)}

    def finish_part(self, alert_id: str) -> None:
        self.sizes[alert_id] = self.part(alert_id).replace(self.path(alert_id)).stat().st_size

    def remove(self, alert_id: str) -> None:
        if alert_id in self.sizes:
            super().remove(alert_id)
            del self.sizes[alert_id]
