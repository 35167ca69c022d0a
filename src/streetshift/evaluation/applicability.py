"""The area of applicability (Meyer and Pebesma, 2021): is a row unlike all that a model was trained on?

It sees shifted features. It cannot see that the same street is judged differently elsewhere.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Matrix = NDArray[np.floating]

# The mean pairwise distance only sets the unit, so a sample serves.
_ROWS_FOR_THE_UNIT = 1000
# A familiar row nearly always has a neighbour in this small a sample of the training rows.
_ONE_IN = 32
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Applicability:
    reference: Matrix
    scale: Matrix
    unit: float
    threshold: float

    @classmethod
    def fit(cls, features: Matrix, cities: ArrayLike) -> Self:
        """The threshold is the upper whisker of the index across cities; a lone city is halved at random."""
        # Slow to import, and using a model needs none of SciPy.
        from scipy.spatial.distance import pdist

        scale = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0, dtype=float), 1.0)
        scaled = features / scale
        unit = float(pdist(scaled[:: -(-len(scaled) // _ROWS_FOR_THE_UNIT)]).mean()) or 1.0
        folds = np.unique(np.asarray(cities), return_inverse=True)[1]
        if not folds.any():
            folds = np.random.default_rng(0).permutation(len(folds)) % 2
        nearest = [_nearest(scaled[folds == fold], scaled[folds != fold]) for fold in np.unique(folds)]
        index = np.concatenate(nearest) / unit
        lower, upper = np.percentile(index, [25, 75])
        return cls(features, scale, unit, float(min(upper + 1.5 * (upper - lower), index.max())))

    def index(self, features: Matrix) -> NDArray[np.float64]:
        """The distance to the nearest training row, in mean distances between training rows."""
        return _nearest(features / self.scale, self.reference / self.scale) / self.unit

    def applies(self, features: Matrix) -> NDArray[np.bool_]:
        """Whether the index is within the threshold. Most rows are settled without the exact search."""
        scaled, reference = features / self.scale, self.reference / self.scale
        # The margin is for rounding, which gives an exact copy of a training row a small distance.
        reach = (self.threshold + 1e-6) * self.unit
        applies = _nearest(scaled, reference[::_ONE_IN]) <= reach
        rest = np.flatnonzero(~applies)
        unsure = rest[~_surely_beyond(scaled[rest], reference, reach)]
        applies[unsure] = _nearest(scaled[unsure], reference) <= reach
        return applies

    def including(self, features: Matrix) -> Self:
        return replace(self, reference=np.concatenate([self.reference, features]))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "reference": self.reference,
            "scale": self.scale,
            "limits": np.array([self.unit, self.threshold]),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        return cls(arrays["reference"], arrays["scale"], *arrays["limits"].tolist())


def _surely_beyond(rows: Matrix, reference: Matrix, reach: float) -> NDArray[np.bool_]:
    """Squared distances in single precision, which is far quicker, less all that it could err by."""
    shrink = 1 - 4 * (rows.shape[1] + 2) * float(np.finfo(np.float32).eps)
    others = np.column_stack([-2 * reference, shrink * np.square(reference).sum(axis=1)]).astype(np.float32)
    least = np.empty(len(rows))
    with np.errstate(over="ignore", invalid="ignore"):
        own = np.column_stack([rows, np.ones(len(rows))]).astype(np.float32)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            least[start : start + _ROWS_AT_ONCE] = (own[start : start + _ROWS_AT_ONCE] @ others.T).min(axis=1)
    return np.asarray(least + shrink * np.square(rows).sum(axis=1) > reach**2)


def _nearest(rows: Matrix, reference: Matrix) -> NDArray[np.float64]:
    """In NumPy, since importing scikit-learn takes longer than scoring a dozen photos."""
    rows, reference = np.asarray(rows, dtype=float), np.asarray(reference, dtype=float)
    own = np.column_stack([rows, np.ones(len(rows))])
    others = np.column_stack([-2 * reference, np.square(reference).sum(axis=1)])
    least = np.full(len(rows), np.inf)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        for first in range(0, len(others), _ROWS_AT_ONCE):
            squares = others[first : first + _ROWS_AT_ONCE] @ own[some].T
            least[some] = np.minimum(least[some], squares.min(axis=0))
    return np.asarray(np.sqrt(np.maximum(least + np.square(rows).sum(axis=1), 0)))
