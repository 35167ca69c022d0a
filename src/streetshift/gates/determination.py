"""Single features that all but determine the target, or that the target all but determines.

A curve of any shape is fitted on one side of the split and scored on the other, both ways round, so a value
that a district's rows merely share is no evidence. Only variation within cities counts, so neither is a
feature that tells cities apart. Every R2 is a lower confidence bound.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]

# Far more than it takes to show a relation this close.
ROWS_A_SIDE = 400
_MOST_POOLED = 4000
_FEWEST_ROWS = 30
# A feature that has a value, or other than its usual value, in fewer of the rows gives little away.
_LEAST_SHARE = 0.1
# Standard errors that are taken off, since thousands of relations are tried and some samples are tiny.
_MARGIN = 2.5
# A relation that is rougher than this, where 1 is no relation, is not worth fitting.
_ROUGHEST = 0.6
_LARGEST_CODE = 1000
# With more of the rows at one value, that tie is most of the variance of their ranks.
_LARGEST_TIE = 0.3
# Unrelated values fall into one order once in 12! / 2 tries.
_FEWEST_IN_ORDER = 12
# A chain of rows counts for what it has beyond that of a feature with this R2 and normal errors.
_BEST_HONEST = 0.9
_LOOK_ALIKES = 4
# With a rank correlation under this, no chain is long enough to be worth finding.
_LEAST_CORRELATION = 0.25


def determining_features(
    rows: pd.DataFrame, features: Sequence[str], target: str, label: str = ""
) -> pd.DataFrame:
    """One fact a feature. `rows` also have `city` and `held_out`, and at most ROWS_A_SIDE a city and side."""
    # Rows that tie must not follow the file's order, which may be the target's.
    rows = rows.dropna(subset=target).sample(frac=1, random_state=0)
    city, names = pd.factorize(rows["city"])
    held_out, numeric = rows["held_out"].to_numpy(dtype=bool), rows[target].dtype.kind == "f"
    y = rows[target].to_numpy() if numeric else pd.factorize(rows[target])[0].astype(float)
    y_is_level = _is_level(y, city)
    scopes = {"": np.arange(min(len(rows), _MOST_POOLED))}
    if len(names) > 1:
        scopes |= {f" in {name}": np.flatnonzero(city == number) for number, name in enumerate(names)}
    facts = []
    for feature in features:
        x = rows[feature].to_numpy(dtype=float)
        # A repeated pair of measurements is one observation: a duplicate row, or a district's two values.
        repeat = pd.DataFrame({"city": city, "x": x, "y": y}).duplicated().to_numpy()
        counted = ~np.isnan(x) & ~(repeat & ~(y_is_level & _is_level(x, city)))
        found = {}
        for place, members in scopes.items():
            own, fewest = members[counted[members]], max(_FEWEST_ROWS, _LEAST_SHARE * len(members))
            pairs = _Pairs(x[own], y[own], city[own], held_out[own], numeric)
            explained = max((part.explained() for part in pairs.parts(fewest)), default=0.0)
            found[place] = explained, max(pairs.copied(), pairs.on_one_curve())
        # The first that is about as close as any, so that a leak in every city is not blamed on one.
        explained, copied = np.max(list(found.values()), axis=0)
        place = next(place for place, both in found.items() if max(both) >= max(explained, copied) - 0.1)
        facts.append((f"{label}{feature} and {target}{place}", explained, copied))
    return pd.DataFrame(facts, columns=["subject", "explained", "copied"])


def _is_level(values: Floats, city: Codes) -> Flags:
    """Whether each value is one that unrelated rows share, as a count, a rating or a class's code is."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    one_city = np.empty(len(distinct), dtype=city.dtype)
    one_city[codes] = city
    in_several = np.bincount(codes, city != one_city[codes], len(distinct)) > 0
    return np.asarray((in_several | ((distinct % 1 == 0) & (np.abs(distinct) <= _LARGEST_CODE)))[codes])


@dataclass(frozen=True)
class _Pairs:
    x: Floats
    # Values, or the numbers of classes.
    y: Floats
    city: Codes
    held_out: Flags
    numeric: bool

    def parts(self, fewest: float) -> Iterator[Self]:
        """All rows, and those without a value that may fill the feature's gaps: zero, or its commonest."""
        if len(self.x) < fewest:
            return
        yield self
        values, counts = np.unique(self.x, return_counts=True)
        for filler in {0.0, values[counts.argmax()]}:
            kept = self.x != filler
            if not fewest <= kept.sum() < len(kept) - 1:
                continue
            # Without its middle, any relation looks close. Rows that were filled have all sorts of target.
            if values[0] < filler < values[-1]:
                target = self._target_forms()[0]
                if target[~kept].var(axis=0).sum() < target[kept].var(axis=0).sum() / 2:
                    continue
            yield type(self)(self.x[kept], self.y[kept], self.city[kept], self.held_out[kept], self.numeric)

    def explained(self) -> float:
        """The largest lower bound on R2: of the target from the feature, or the other way round."""
        feature, target = _forms(self.x), self._target_forms()
        values, counts = np.unique(self.x, return_counts=True)
        tie = _LARGEST_TIE * len(self.y)
        if self.numeric and _commonest(self.y) > tie:
            feature, target = feature[1:], target[1:]
        found = [self._by_curve(self.x, form) for form in target]
        # A count that is zero where the target is may be little else, and `parts` has the other rows.
        shared = (
            self.numeric and len(values) > 2 and _commonest(self.y[self.x == values[counts.argmax()]]) > tie
        )
        # A rare flag that marks the target's extreme is a function of it, and still says little about it.
        if not shared and counts.max() <= (1 - _LEAST_SHARE) * len(self.x):
            found += [self._by_curve(self.y, form) for form in feature]
        if self.numeric:
            found += map(self._by_line, feature, target)
        return max(found)

    def copied(self) -> float:
        """The share of distinct pairs in which the two are equal. Few pairs can be equal by chance."""
        equal = np.abs(self.x - self.y) <= 1e-6 * np.abs(self.y)
        if not self.numeric or (copies := len(np.unique(self.y[equal]))) < _FEWEST_ROWS:
            return 0.0
        return copies / (copies + len(np.unique((self.x + 1j * self.y)[~equal])))

    def on_one_curve(self) -> float:
        """The share of rows on one rising or falling curve, of those that an honest feature has off it."""
        if not self.numeric or len(self.x) < _FEWEST_IN_ORDER:
            return 0.0
        # Ties at the ends, such as zeros, lie on a curve whatever the other rows do.
        inner = np.all([(values > values.min()) & (values < values.max()) for values in (self.x, self.y)], 0)
        if inner.sum() < _FEWEST_IN_ORDER - 2:
            return 0.0
        x, y, city = self.x[inner], self.y[inner], self.city[inner]
        across, up = (ranks - ranks.mean() for ranks in (_forms(x)[0], _forms(y)[0]))
        agreement = (across * up).sum()
        if abs(agreement) <= _LEAST_CORRELATION * np.linalg.norm(across) * np.linalg.norm(up):
            return 0.0
        if _in_order(self.x, np.sign(agreement) * self.y) - len(np.unique(self.city)) + 1 >= _FEWEST_IN_ORDER:
            return 1.0
        y = np.sign(agreement) * y
        distinct = np.unique(x + 1j * y, return_index=True)[1]
        # Levels that keep to a partner or two may be districts', whose rows are one observation.
        if len(distinct) < 2 * max(len(np.unique(x)), len(np.unique(y))):
            x, y, city = x[distinct], y[distinct], city[distinct]
        off, rng = _off_the_chain(x, y), np.random.default_rng(0)
        honest = np.mean([_off_the_chain(*_look_alike(x, y, city, rng)) for _ in range(_LOOK_ALIKES)])
        return max(0.0, float(1 - (off + _MARGIN * np.sqrt(off) + 3) / max(honest, 1)))

    def _target_forms(self) -> list[Floats]:
        return _forms(self.y) if self.numeric else [(self.y[:, None] == np.unique(self.y)).astype(float)]

    def _by_curve(self, predictor: Floats, response: Floats) -> float:
        steps = np.diff(response[np.argsort(predictor, kind="stable")], axis=0)
        is_rough = np.square(steps).sum() >= 2 * _ROUGHEST * np.square(response - response.mean(axis=0)).sum()
        if is_rough or self.held_out.all() or not self.held_out.any():
            return 0.0
        fitted = np.empty_like(response)
        for side in (self.held_out, ~self.held_out):
            fitted[side] = _curve(predictor[~side], response[~side], predictor[side])
        return _lower_bound(fitted - response, self._within_cities(response))

    def _by_line(self, predictor: Floats, response: Floats) -> float:
        """One slope can memorise nothing, so it needs no split, and far fewer rows than a curve."""
        predictor, response = self._within_cities(predictor), self._within_cities(response)
        slope = (predictor * response).sum() / (np.square(predictor).sum() or 1)
        return _lower_bound(slope * predictor - response, response)

    def _within_cities(self, values: Floats) -> Floats:
        sizes = np.bincount(self.city)[self.city]
        means = np.column_stack([np.bincount(self.city, column)[self.city] / sizes for column in values.T])
        # What rounding leaves of a city's constant is no variation.
        return np.where(np.abs(values - means) > 1e-9 * np.abs(means), values - means, 0)


def _commonest(values: Floats) -> int:
    return int(np.unique(values, return_counts=True)[1].max())


def _in_order(x: Floats, y: Floats) -> int:
    """How many pairs rise in both, one above the other, if no pair at all breaks the order."""
    steps = np.diff(np.unique(x + 1j * y))
    return 0 if (steps.imag < 0).any() else 1 + int(((steps.real > 0) & (steps.imag > 0)).sum())


def _off_the_chain(x: Floats, y: Floats) -> int:
    """The fewest rows without which y never falls as x rises, by patience sorting."""
    ends: list[float] = []
    for value in y[np.lexsort((y, x))].tolist():
        place = bisect_right(ends, value)
        ends[place : place + 1] = [value]
    return len(y) - len(ends)


def _look_alike(x: Floats, y: Floats, city: Codes, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each city's own values, ties and all, paired as those of the best honest feature would be."""
    signal = rng.normal(size=len(x))
    signal = signal[np.lexsort((signal, city))]
    measured = signal + rng.normal(0, np.sqrt(1 / _BEST_HONEST - 1), len(x))
    return x[np.lexsort((x, city))], y[np.lexsort((y, city))][np.lexsort((measured, np.sort(city)))]


def _lower_bound(errors: Floats, deviations: Floats) -> float:
    spread = np.square(deviations).sum(axis=1)
    if not spread.any():
        return 0.0
    # As many rows of a normal variable as are worth the same: a rare flag has few that matter.
    worth = min(len(spread), 3 / np.square(spread / spread.sum()).sum())
    # The log of a ratio of variances has a standard error of 2 / sqrt(n), and 3 / n allows for no error.
    unexplained = np.square(errors).sum() / spread.sum() * np.exp(2 * _MARGIN / np.sqrt(worth)) + 3 / worth
    return max(0.0, float(1 - unexplained))


def _forms(values: Floats) -> list[Floats]:
    """Ranks, and values without their farthest outliers: noise can be small on either scale."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[which]
    ordered, cut = np.sort(values), len(values) // 50
    return [ranks[:, None], values.clip(ordered[cut], ordered[-1 - cut])[:, None]]


def _curve(predictor: Floats, response: Floats, at: Floats) -> Floats:
    """Straight lines through the means of bins. Where values are few, each is a bin."""
    distinct, which, counts = np.unique(predictor, return_inverse=True, return_counts=True)
    if 4 * len(distinct) > len(predictor):
        size = max(3.0, np.sqrt(len(predictor)) / 2)
        which = np.unique((np.cumsum(counts) - counts / 2) // size, return_inverse=True)[1][which]
    knots, *heights = (np.bincount(which, column) / np.bincount(which) for column in (predictor, *response.T))
    return np.column_stack([np.interp(at, knots, height) for height in heights])
