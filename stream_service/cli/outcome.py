"""How a command ends, and what it says on the way."""

import sys
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    TARGET_MISSED = 3


def say(line: str) -> None:
    """For people. Standard output is kept for what programs read."""
    print(line, file=sys.stderr, flush=True)
