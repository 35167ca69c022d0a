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
# Failed descriptions are a few percent of a table. A kind of row that is commoner is how the table looks.
_ORDINARY_SHARE = 0.1
# Among few features, or sparse ones, a row is all zero or all alike by chance.
_BY_CHANCE = 0.005


@dataclass(frozen=True)
class Applicability:
    reference: Matrix
    scale: Matrix
    unit: float
    threshold: float

    @classmethod
    def fit(cls, features: Matrix, cities: ArrayLike, held_out: Matrix | None = None) -> Self:
        """The threshold is the upper whisker of the index of `held_out` rows, or else that across cities."""
        # Slow to import, and using a model needs none of SciPy.
        from scipy.spatial.distance import pdist

        scale = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0, dtype=float), 1.0)
        scaled = features / scale
        unit = float(pdist(scaled[:: -(-len(scaled) // _ROWS_FOR_THE_UNIT)]).mean()) or 1.0
        nearest = _across_cities(scaled, cities) if held_out is None else _nearest(held_out / scale, scaled)
        index = nearest / unit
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


@dataclass(frozen=True)
class BlankRows:
    """Rows that describe nothing, as a failed segmentation leaves: all zero, all one value, or mostly empty.

    Imputed and scaled, they lie amid the training rows, so no distance shows them.
    """

    # For each kind of blank row, whether it is unusual in training.
    unusual: NDArray[np.bool_]

    @classmethod
    def fit(cls, features: Matrix) -> Self:
        """`features` are the training rows as they were read, with their gaps."""
        # Shuffling each column by itself leaves only the blank rows that chance makes.
        shuffled = np.random.default_rng(0).permuted(
            np.tile(features, (1 + 5000 // len(features), 1)), axis=0
        )
        by_chance = _blank_kinds(shuffled).mean(axis=0) >= _BY_CHANCE
        # Chance does not make a row with gaps any better described.
        by_chance[2:] = False
        return cls((_blank_kinds(features).mean(axis=0) < _ORDINARY_SHARE) & ~by_chance)

    def among(self, features: Matrix) -> NDArray[np.bool_]:
        return np.asarray(_blank_kinds(features)[:, self.unusual].any(axis=1))


def _across_cities(rows: Matrix, cities: ArrayLike) -> NDArray[np.float64]:
    """Each row's distance to the nearest of another city. A lone city is halved at random."""
    folds = np.unique(np.asarray(cities), return_inverse=True)[1]
    if not folds.any():
        folds = np.random.default_rng(0).permutation(len(folds)) % 2
    return np.concatenate([_nearest(rows[folds == fold], rows[folds != fold]) for fold in np.unique(folds)])


def _blank_kinds(features: Matrix) -> NDArray[np.bool_]:
    """Rows x (all zero, all one other value, mostly missing, all missing)."""
    known = np.isfinite(features).sum(axis=1)
    least, most = np.fmin.reduce(features, axis=1), np.fmax.reduce(features, axis=1)
    alike = (least == most) & (known > 1)
    return np.column_stack(
        [alike & (most == 0), alike & (most != 0), 2 * known < features.shape[1], known == 0]
    )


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
