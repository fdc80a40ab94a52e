"""The events that the engine gives its caller. This module imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Finish = Literal["stop", "length", "cancelled", "error"]


class Cause(Enum):
    """Why a branch ended with an error."""

    REQUEST = "request"  # the model cannot take it, and would refuse it again
    MODEL = "model"  # the model failed on it, as for lack of memory or a server's error, and runs on
    ENGINE = "engine"  # the engine or its process failed, with all its requests


class Box(NamedTuple):
    """A rectangle, in fractions of the picture from its top left."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float
    score: float | None = None  # only a detector gives one

    def clipped(self) -> "Box":
        x_min, y_min, x_max, y_max = (min(max(edge, 0.0), 1.0) for edge in self[:4])
        return Box(x_min, y_min, x_max, y_max, self.score)


class Point(NamedTuple):
    """A position, in fractions of the picture from its top left."""

    x: float
    y: float


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Where a branch's time went."""

    queue_ms: float = 0.0  # from its submission until the device starts on it
    prefill_ms: float = 0.0  # from then to the first token, vision included
    decode_ms: float = 0.0  # from the first token to the last
    device_ms: float = 0.0  # its share, by work, of the steps that it took part in


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """How much of a branch's work was saved by patch reuse, token reuse and its draft."""

    patches: int = 0  # in the request's pictures
    patches_encoded: int = 0
    drafted: int = 0  # the tokens in its draft
    accepted: int = 0  # of those
    tokens_prefilled: int = 0  # of the prompt; the others' keys and values were kept from an earlier picture


class Usage(NamedTuple):
    """What one tick used of the device. A tick that committed no step has only `kv_tokens`."""

    kv_tokens: int = 0  # reserved now
    rows: int = 0  # branches in the step
    zombies: int = 0  # rows whose answer had ended before the step did
    pictures: int = 0
    seconds: float = 0.0  # for which the step had the device


@dataclass(frozen=True, kw_only=True)
class Token:
    """The next piece of a branch's answer, in whole characters. The pieces join to the result's text."""

    request: str
    branch: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """A branch's last event. Every branch gets exactly one."""

    request: str
    branch: int
    finish: Finish
    text: str = ""
    tokens: tuple[int, ...] = ()  # with the end token, where there was one
    probability: float | None = None
    probabilities: Mapping[str, float] | None = None  # by choice
    boxes: tuple[Box, ...] = ()
    points: tuple[Point, ...] = ()
    prompt_tokens: int = 0
    error: str | None = None
    cause: Cause | None = None  # of the error
    timing: Timing = Timing()
    reuse: Reuse = Reuse()
    # With `YesNo(measure=True)`: the probability that the model gave yes and no together, unconstrained.
    answer_mass: float | None = None
    # With `Boxes(weak=True)`: boxes that scored too low to be reported. They can confirm a known object.
    weak_boxes: tuple[Box, ...] = ()
    # With `Branch.features`: [cells, width], the image tokens of the request's last picture (its overview, if
    # it is tiled), averaged on their grid to at most 8 by 8 cells.
    features: NDArray[np.float16] | None = field(default=None, compare=False, repr=False)
    # From the search model: a vector of length 1.
    embedding: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)


Event = Token | Result
