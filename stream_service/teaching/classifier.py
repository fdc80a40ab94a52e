"""A classifier that is fitted to a few examples' features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_service.queries.examples import Value

Features = NDArray[np.float16]  # [cells, width]: the image tokens, on their grid

_RIDGE = 0.01  # of the examples' mean variance
_SHARPNESS = 6.0  # turns scores, which are 1 for an example's own value and 0 for the others, into logits
_FAMILIAR = 0.5
_SAME = 0.02


class Classifier:
    """A centred ridge regression on the cosines between pictures' cells."""

    def __init__(self, examples: Sequence[tuple[Features, Value]], values: Sequence[Value]) -> None:
        self._values = values
        self._cells = np.stack([_unit(features) for features, _ in examples], 1)  # [cells, examples, width]
        self._cosines = self._cells @ self._cells.swapaxes(1, 2)  # [cells, examples, examples]
        self._targets = np.array([[label == value for value in values] for _, label in examples], float)
        self._weights, self._bias = _fit(self._cosines.mean(0, dtype=float), self._targets)

    def predict(self, features: Features) -> tuple[dict[Value, float], bool]:
        cosines = (self._cells @ _unit(features)[:, :, None])[:, :, 0]  # [cells, examples]
        odds = np.exp(_SHARPNESS * (cosines.mean(0) @ self._weights + self._bias))
        return dict(zip(self._values, (odds / odds.sum()).tolist(), strict=True)), False

    def left_out(self) -> list[bool | None]:
        return [None] * len(self._targets)

    def contradictions(self) -> list[tuple[int, int]]:
        return []


def _unit(features: Features) -> NDArray[np.float32]:
    cells = features.astype(np.float32)
    return cells / (np.linalg.norm(cells, axis=1, keepdims=True) + 1e-6)


def _fit(kernel, targets):
    centring = np.eye(len(kernel)) - 1 / len(kernel)
    centred = centring @ kernel @ centring
    ridge = _RIDGE * np.trace(centred) / len(kernel) + 1e-6
    weights = centring @ np.linalg.solve(centred + ridge * np.eye(len(kernel)), centring @ targets)
    return weights, targets.mean(0) - kernel.mean(0) @ weights
