"""Constrains an answer to yes or no."""

import math
from typing import Any

from engine.constraints.base import OVERFLOW, Constraint, SampleOutput
from engine.constraints.masks import Mask


class YesNoConstraint(Constraint):
    """Allows one token, a spelling of yes or no. All spellings of yes count toward its probability."""

    def __init__(self, yes_tokens: list[int], yes_or_no: Mask, measure: bool = False) -> None:
        self.takes_shortlist = not measure
        self._mass: float | None = None
        self.probes = tuple(yes_tokens)
        self._mask = yes_or_no
        self._probability: float | None = None

    def mask(self) -> Mask:
        return self._mask

    def advance(self, token: int, sampled: SampleOutput) -> None:
        if math.isnan(sampled.log_probability):
            raise ValueError(OVERFLOW)
        self._probability = min(math.exp(sampled.log_probability), 1.0)
        if not self.takes_shortlist:
            self._mass = min(math.exp(sampled.log_mass), 1.0)
        self.complete = True

    def findings(self) -> dict[str, Any]:
        return {"probability": self._probability, "answer_mass": self._mass}
