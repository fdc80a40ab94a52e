"""A command's exit codes, and its messages to the user."""

import sys
from enum import IntEnum
from pathlib import Path

from stream_service.errors import InputError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    TARGET_MISSED = 3


def inform(line: str) -> None:
    """Prints a line for the user on standard error. Standard output is kept for what programs read."""
    print(line, file=sys.stderr, flush=True)


def check_writable(*files: Path | None) -> None:
    """Raises InputError if a file's folder is missing, so that a long run does not lose its results."""
    for file in files:
        if file and not file.parent.is_dir():
            raise InputError("bad_settings", f"cannot write {file}: there is no folder {file.parent}")
