"""The interface of a constraint, which limits the tokens that a branch may sample next."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from engine.constraints.masks import Mask

MAX_PROBES = 4  # a probe is a token whose probability the device reports
OVERFLOW = "the model's scores overflowed; use the dtype bfloat16 or float32"


class SampleOutput(NamedTuple):
    """What the device reports for one sample."""

    token: float
    log_probability: float  # of the sample's probes together, under its mask
    first: float  # a coordinate, or a width
    second: float  # a height
    log_mass: float = 0.0  # of all that its mask allows, before the mask


class Constraint(ABC):
    """The state of one answer under a limit.

    It sees only committed tokens. If it raises ValueError, its branch fails and no other does.
    """

    complete = False
    probes: tuple[int, ...] = ()  # the tokens whose share of the probability it wants to know
    takes_shortlist = False  # the logits of the model's shortlist are all that it needs
    spatial = False  # each token stands for a value, which is fed back in its place

    @abstractmethod
    def mask(self) -> Mask:
        """Returns the tokens that may come next."""

    @abstractmethod
    def advance(self, token: int, sampled: SampleOutput) -> None:
        """Takes the token that was committed."""

    def fork(self) -> Self:
        """Returns a copy that can advance without changing this one."""
        return copy.deepcopy(self)

    def findings(self) -> dict[str, Any]:
        """Returns the fields that it adds to the branch's `Result`."""
        return {}


def masks_along(constraint: Constraint, draft: Sequence[int], mask: Mask) -> Iterator[Mask]:
    """Yields the mask after each of the draft's tokens, for as long as decoding could have gone that way."""
    ahead = constraint.fork()
    for token in draft:
        if not mask[token // 8] >> token % 8 & 1:
            return
        ahead.advance(token, SampleOutput(token, 0.0, 0.0, 0.0))
        if ahead.complete:
            return
        yield (mask := ahead.mask())
