"""How a command ends, and what it says on the way."""

import sys
from enum import IntEnum
from pathlib import Path

from stream_service.errors import InputError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    TARGET_MISSED = 3


def say(line: str) -> None:
    """For people. Standard output is kept for what programs read."""
    print(line, file=sys.stderr, flush=True)


def check_writable(*files: Path | None) -> None:
    """Before a long run, whose results would otherwise be lost."""
    for file in files:
        if file and not file.parent.is_dir():
            raise InputError("bad_settings", f"cannot write {file}: there is no folder {file.parent}")
