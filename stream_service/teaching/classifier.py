"""A classifier that is fitted to a few examples' features."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_service.queries.examples import Value

Features = NDArray[np.float16]  # [cells, width]: the image tokens, on their grid
Matrix = NDArray[np.float64]

_RIDGE = 0.02  # about what noise adds to the distance between two frames of a still scene
_SHARPNESS = 5.0  # turns scores, which are 1 for an example's own value and 0 for the others, into logits
# The cosines with some example that half, and a quarter, of a familiar picture's cells reach. What moves in a
# scene changes some cells, while darkness or a turned camera changes them all.
_FAMILIAR = np.array([0.62, 0.76])
_VARIED_SLACK, _ENOUGH_TO_JUDGE = 0.1, 4  # examples that are unlike each other lower those bounds
_UNFAMILIAR_CONFIDENCE = 0.2  # what an unfamiliar picture keeps of its distance from even odds
_IDENTICAL, _ALIKE = 0.98, 0.9  # mean cosines
_MOST_NUMBERS_IN_A_CELL = 16_384  # of all examples together, which bounds a frame's cost


class Classifier:
    """A ridge regression whose kernel is the mean cosine between two pictures' cells at the same place."""

    def __init__(self, examples: Sequence[tuple[Features, Value]], values: Sequence[Value]) -> None:
        self._values, self._shape = values, examples[0][0].shape
        self._fold = math.ceil(len(examples) * self._shape[1] / _MOST_NUMBERS_IN_A_CELL)
        self._cells = np.stack([self._unit(each) for each, _ in examples], 1)  # [cells, examples, width]
        cosines = self._cells @ self._cells.swapaxes(1, 2)  # [cells, examples, examples]
        self._kernel: Matrix = cosines.mean(0, dtype=float)
        self._labels = np.array([values.index(value) for _, value in examples])
        self._targets = np.eye(len(values))[self._labels]  # [examples, values]
        self._weights, self._bias = _fit(self._kernel, self._targets)
        self._familiar = _FAMILIAR
        if len(examples) >= _ENOUGH_TO_JUDGE:
            among = [_familiarity(np.delete(cosines[:, i], i, 1)) for i in range(len(examples))]
            self._familiar = np.minimum(_FAMILIAR, np.median(among, 0) - _VARIED_SLACK)

    def predict(self, features: Features) -> tuple[dict[Value, float], bool]:
        """Returns each value's probability, and whether the picture is unlike all the examples."""
        even = 1 / len(self._values)
        if features.shape != self._shape:
            return dict.fromkeys(self._values, even), True
        cosines = (self._cells @ self._unit(features)[:, :, None])[:, :, 0]  # [cells, examples]
        odds = np.exp(_SHARPNESS * (cosines.mean(0) @ self._weights + self._bias))
        shares = odds / odds.sum()
        if is_unfamiliar := bool((_familiarity(cosines) < self._familiar).any()):
            shares = even + _UNFAMILIAR_CONFIDENCE * (shares - even)
        return dict(zip(self._values, shares.tolist(), strict=True)), is_unfamiliar

    def left_out(self) -> list[bool | None]:
        """Returns whether the other examples give each one's value, or None for a value's only example."""
        count, totals = len(self._labels), self._targets.sum(0)
        centring = np.eye(count) - 1 / count
        # A ridge fit's error on an example that was left out follows from its error with that example in.
        hat = 1 / count + centring @ self._kernel @ _fit(self._kernel, np.eye(count))[0]
        errors = (self._targets - hat @ self._targets) / (1 - hat.diagonal())[:, None]  # [examples, values]
        guesses = (self._targets - errors).argmax(1)
        pairs = zip(guesses, self._labels, strict=True)
        return [bool(guess == label) if totals[label] > 1 else None for guess, label in pairs]

    def contradictions(self) -> list[tuple[int, int]]:
        """Returns the pairs of examples that look the same, and have different values."""
        pairs = set()
        for index, cosines in enumerate(self._kernel):
            is_own = self._labels == self._labels[index]
            rival = int(np.where(is_own, -1, cosines).argmax())
            is_own[index] = False
            nearest_own = cosines[is_own].max() if is_own.any() else 1.0
            if cosines[rival] > min(max(nearest_own, _ALIKE), _IDENTICAL):
                pairs.add((min(index, rival), max(index, rival)))
        return sorted(pairs)

    def _unit(self, features: Features) -> NDArray[np.float32]:
        """Returns each cell's direction from the picture's mean, which is mostly its light and colour."""
        cells = features.astype(np.float32)
        if self._fold > 1:
            width = cells.shape[1] // self._fold
            cells = cells[:, : self._fold * width].reshape(-1, self._fold, width).sum(1)
        cells -= cells.mean(0)
        cells /= np.sqrt(np.einsum("cw,cw->c", cells, cells))[:, None] + 1e-6
        return cells


def _familiarity(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns the best cosines that half and a quarter of the cells reach. It takes [cells, examples]."""
    return np.sort(cosines.max(1))[[len(cosines) // 2, 3 * len(cosines) // 4]]


def _fit(kernel: Matrix, targets: Matrix) -> tuple[Matrix, Matrix]:
    """Returns the weights [examples, values] and the bias [values] of a centred ridge regression."""
    count = len(kernel)
    centring = np.eye(count) - 1 / count
    ridged = centring @ kernel @ centring + _RIDGE * np.eye(count)
    weights = np.linalg.solve(ridged, centring @ targets).astype(float)
    return weights, targets.mean(0) - kernel.mean(0) @ weights
