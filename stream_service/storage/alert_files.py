"""The folder of alerts' pictures."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

_ID = "[0-9a-f]" * 32


class Pictures:
    """A picture is `ID.part` until its alert is stored, and then `ID.jpg`.

    So what a kill leaves behind can be told from pictures whose database is lost, which are never deleted.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self.folder = folder

    def path(self, alert_id: str) -> Path:
        return self.folder / f"{alert_id}.jpg"

    @contextmanager
    def adding(self, alert_id: str, jpeg: bytes) -> Iterator[None]:
        """Writes a picture, which gets its name once the block has stored its alert."""
        part = self.path(alert_id).with_suffix(".part")
        try:
            with open(part, "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(jpeg)
                file.flush()
                os.fsync(file)
            yield
        except BaseException:
            part.unlink(missing_ok=True)
            raise
        part.replace(self.path(alert_id))

    def tidy(self, is_stored: Callable[[str], bool]) -> int:
        """Finishes or undoes what a kill interrupted. Returns how many pictures have no alert."""
        for part in self.folder.glob(f"{_ID}.part"):
            part.replace(self.path(part.stem)) if is_stored(part.stem) else part.unlink()
        return sum(not is_stored(file.stem) for file in self.folder.glob(f"{_ID}.jpg"))
