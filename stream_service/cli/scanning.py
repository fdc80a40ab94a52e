"""What `find` and `summarize` share: progress, and checks of what they write."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from stream_service.cli.outcome import check_writable
from stream_service.errors import InputError
from stream_service.recordings.moments import Moment
from stream_service.recordings.report import clock

_LINE_EVERY_S = 10.0


def printable(text: object) -> str:
    """Returns text without the control characters with which a file's name could steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", str(text))


def check_report(report: Path | None) -> None:
    """Raises InputError if the report cannot be written, or might replace a recording."""
    check_writable(report)
    if report and report.suffix.lower() not in (".html", ".htm") and report.exists():
        raise InputError("bad_settings", f"--report would overwrite {report}: name an .html file")


class ScanProgress:
    """Shows how far the files have been read: as a bar on a terminal, and else as a line now and then."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._sizes = {file: file.stat().st_size for file in files}
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=50))
        self._bar = Progress(
            *(name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=sum(self._sizes.values()))
        self._done, self._shown_at = 0, time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def reach(self, file: Path, moment: Moment) -> None:
        share = min(moment.end / moment.duration, 1) if moment.duration else 0
        where = f"{printable(file.name)} at {clock(moment.end)}"
        self._bar.update(self._task, description=where, completed=self._done + share * self._sizes[file])
        if not self._console.is_terminal and time.monotonic() - self._shown_at > _LINE_EVERY_S:
            self._shown_at = time.monotonic()
            self._console.print(f"Scanning {where}: {self._bar.tasks[0].percentage:.0f}% of all")

    def finish(self, file: Path) -> None:
        self._done += self._sizes[file]
        self._bar.update(self._task, completed=self._done)
