"""What a caller asks of the engine. Free of torch."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # [height, width, 3], RGB


@dataclass(frozen=True)
class YesNo:
    """Constrains an answer to one token, yes or no. The result's `probability` is that of yes."""


@dataclass(frozen=True)
class Branch:
    """One question about a request's prefix."""

    prompt: str
    _: KW_ONLY
    max_tokens: int = 32
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    seed: int | None = None
    constraint: YesNo | None = None
    ignore_eos: bool = False  # always run to `max_tokens`, for timing

    def __post_init__(self) -> None:
        if not isinstance(self.max_tokens, int) or self.max_tokens < 1:
            raise ValueError(f"max_tokens must be a whole number from 1, not {self.max_tokens}")
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, not {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")


@dataclass(frozen=True, eq=False)
class Request:
    """Text and pictures, in order, which are encoded once; and the questions that share them."""

    prefix: Sequence[str | Pixels]
    branches: Sequence[Branch]
    _: KW_ONLY
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        if not self.branches:
            raise ValueError("a request needs at least one branch")
