"""The classifiers that are fitted to a few examples: one for whole frames, and one for objects' crops."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from engine import Result
from stream_service.queries.examples import Value

Labelled = Sequence[tuple[Result, Value]]  # the model's output for each example, with its features
Matrix = NDArray[np.float64]

_RIDGE = 0.02  # about what noise adds to the distance between two frames of a still scene
_SHARPNESS = 5.0  # turns scores, which are 1 for an example's own value and 0 for the others, into logits
_UNFAMILIAR_CONFIDENCE = 0.2  # what an unfamiliar image keeps of its distance from even odds

# The cosines with some example that half, and a quarter, of a familiar frame's cells reach. What moves in a
# scene changes some cells, while darkness or a turned camera changes them all.
_FAMILIAR = np.array([0.62, 0.76])
_VARIED_SLACK, _ENOUGH_TO_JUDGE = 0.1, 4  # examples that are unlike each other lower those bounds
_AGREE = 0.3  # the cosine from which two cells show much the same
_ENOUGH_CELLS = 3  # a difference in fewer is ignored
_IDENTICAL, _ALIKE = 0.98, 0.9  # mean cosines
_MOST_NUMBERS_IN_A_CELL = 16_384  # of all examples together, which bounds a frame's cost

_BANDS = 4  # of an object's crop, from its top to its bottom
_LOOKS_WEIGHT, _ANSWER_WEIGHT = 10.0, 0.01  # in the likeness of two objects
_FAMILIAR_SPREADS = 1.2  # an object may be this many times as far from all examples as any two of those are
_SAME_CROP = 0.999  # a mean cosine


class Classifier(ABC):
    """A ridge regression on the likeness of two images. `kernel` has that of each two examples."""

    def __init__(self, examples: Labelled, values: Sequence[Value], kernel: Matrix) -> None:
        self._values, self._kernel = values, kernel
        self._labels = np.array([values.index(value) for _, value in examples])
        self._targets = np.eye(len(values))[self._labels]  # [examples, values]
        self._weights, self._bias = _fit(kernel, self._targets)

    @abstractmethod
    def _compare(self, output: Result) -> tuple[Matrix, bool]:
        """Returns an image's likeness to each example, and whether it is unfamiliar."""

    @abstractmethod
    def contradictions(self) -> list[tuple[int, int]]:
        """Returns the pairs of examples that look the same, and have different values."""

    def predict(self, output: Result) -> tuple[dict[Value, float], bool]:
        """Returns each value's probability, and whether the image is unlike all the examples."""
        likeness, is_unfamiliar = self._compare(output)
        odds = np.exp(_SHARPNESS * (likeness @ self._weights + self._bias))
        shares, even = odds / odds.sum(), 1 / len(self._values)
        if is_unfamiliar:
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


class FrameClassifier(Classifier):
    """For a fixed view. Two frames' likeness is the mean cosine between their cells at the same place."""

    def __init__(self, examples: Labelled, values: Sequence[Value]) -> None:
        self._shape = features_of(examples[0][0]).shape
        self._fold = math.ceil(len(examples) * self._shape[1] / _MOST_NUMBERS_IN_A_CELL)
        self._cells = np.stack([self._unit(each) for each, _ in examples], 1)  # [cells, examples, width]
        cosines = self._cells @ self._cells.swapaxes(1, 2)  # [cells, examples, examples]
        super().__init__(examples, values, cosines.mean(0, dtype=float))
        self._is_steady = cosines.min((1, 2)) > _AGREE  # [cells]: where all examples agree
        self._familiar = _FAMILIAR
        if len(examples) >= _ENOUGH_TO_JUDGE:
            among = [_familiarity(np.delete(cosines[:, i], i, 1)) for i in range(len(examples))]
            self._familiar = np.minimum(_FAMILIAR, np.median(among, 0) - _VARIED_SLACK)

    def _compare(self, output: Result) -> tuple[Matrix, bool]:
        if features_of(output).shape != self._shape:
            return self._kernel.mean(0), True
        cosines = (self._cells @ self._unit(output)[:, :, None])[:, :, 0]  # [cells, examples]
        is_other_view = bool((_familiarity(cosines) < self._familiar).any())
        return cosines.mean(0), is_other_view or self._has_changed_elsewhere(cosines)

    def _has_changed_elsewhere(self, cosines: NDArray[np.float32]) -> bool:
        """Returns whether a frame is like an example where the examples differ, but new where they agree.

        It would get that example's answer with confidence, whatever the change means. Passers-by and
        strangers do not count, since with them a frame also differs where the examples do.
        """
        new_cells = (cosines[self._is_steady].max(1) < 0).sum()
        differences = (cosines[~self._is_steady] < _AGREE).sum(0)  # from each example
        return bool(new_cells >= _ENOUGH_CELLS > differences.min())

    def contradictions(self) -> list[tuple[int, int]]:
        pairs = set()
        for index, cosines in enumerate(self._kernel):
            is_own = self._labels == self._labels[index]
            rival = int(np.where(is_own, -1, cosines).argmax())
            is_own[index] = False
            nearest_own = cosines[is_own].max() if is_own.any() else 1.0
            if cosines[rival] > min(max(nearest_own, _ALIKE), _IDENTICAL):
                pairs.add((min(index, rival), max(index, rival)))
        return sorted(pairs)

    def _unit(self, output: Result) -> NDArray[np.float32]:
        """Returns each cell's direction from the frame's mean, which is mostly its light and colour."""
        cells = features_of(output).astype(np.float32)
        if self._fold > 1:
            width = cells.shape[1] // self._fold
            cells = cells[:, : self._fold * width].reshape(-1, self._fold, width).sum(1)
        cells -= cells.mean(0)
        cells /= np.sqrt(np.einsum("cw,cw->c", cells, cells))[:, None] + 1e-6
        return cells


class ObjectClassifier(Classifier):
    """For objects' crops, which do not line up cell by cell.

    Two objects are alike if they look alike in each of a few bands, and if the model answers alike about
    them. A few examples' looks alone say less about a stranger than the model's own answer does.
    """

    def __init__(self, examples: Labelled, values: Sequence[Value]) -> None:
        self._looks = np.stack([_looks(each) for each, _ in examples])
        self._answers = np.stack([_log_odds(each) for each, _ in examples])
        self._cosines = self._looks @ self._looks.T
        kernel = _LOOKS_WEIGHT * self._cosines + _ANSWER_WEIGHT * self._answers @ self._answers.T
        super().__init__(examples, values, kernel)
        self._familiar = 1 - _FAMILIAR_SPREADS * (1 - self._cosines.min())

    def _compare(self, output: Result) -> tuple[Matrix, bool]:
        cosines = self._looks @ _looks(output)
        likeness = _LOOKS_WEIGHT * cosines + _ANSWER_WEIGHT * self._answers @ _log_odds(output)
        return likeness, bool(cosines.max() < self._familiar)

    def contradictions(self) -> list[tuple[int, int]]:
        is_pair = (self._cosines > _SAME_CROP) & (self._labels[:, None] != self._labels)
        return [(first, second) for first, second in np.argwhere(np.triu(is_pair)).tolist()]


def features_of(output: Result) -> NDArray[np.float16]:
    assert output.features is not None
    return output.features


def _looks(output: Result) -> Matrix:
    """Returns a unit vector of each band's mean cell. It has the same length for crops of any shape."""
    cells = features_of(output).repeat(_BANDS, 0)  # so that any number of them divides evenly
    bands: Matrix = cells.reshape(_BANDS, -1, cells.shape[1]).mean(1, dtype=float)
    bands /= math.sqrt(_BANDS) * np.linalg.norm(bands, axis=1, keepdims=True) + 1e-9
    return bands.ravel()


def _log_odds(output: Result) -> Matrix:
    """Returns the logarithm of the model's probability for each value, less their mean."""
    yes = output.probability or 0.0
    shares = [share for _, share in sorted((output.probabilities or {}).items())] or [1 - yes, yes]
    logarithms: Matrix = np.log(np.maximum(shares, 1e-6))
    return logarithms - float(logarithms.mean())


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
