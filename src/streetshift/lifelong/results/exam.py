"""How well a deployed model does in each city, and whether absorbing photos has made it worse."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.evaluation.scores import FEWEST_ROWS, mean_of_defined, mean_spearman, spearman

# `test` photos are of a city that the model has learnt, and `unseen` ones of a city that it had not.
Kind = Literal["test", "unseen"]

# For each measure, the chance that noise alone shows a loss in the earlier cities together. Single cities
# share as much again.
_FALSE_ALARMS = 0.025
# Large samples show losses that are too small to matter: of Spearman correlation, and as a share of error.
_LEAST_FALL, _LEAST_RISE = 0.05, 0.1
# Labels run against scores if their correlation is this many standard errors below zero, and below this.
_REVERSED_ERRORS, _REVERSED = 3, -0.15


class CityScore(NamedTuple):
    city: str
    kind: Kind
    photos: int
    spearman: float
    error: float
    # False once the model has learnt or forgotten anything since.
    current: bool = True


@dataclass(frozen=True)
class Exam:
    """Held-out photos' cities, and their labels from 0 to 1. Errors are on the labels' own scale."""

    cities: NDArray[Any]
    labels: NDArray[np.floating]
    spans: NDArray[np.floating]

    @classmethod
    def of(cls, cities: Sequence[str], labels: NDArray[np.floating], facts: Mapping[str, Any]) -> "Exam":
        spans = np.ptp([facts["bounds"][name] for name in facts["dimensions"]], axis=1)
        return cls(np.array(cities, dtype=object), labels, spans)

    def by_city(self, scores: NDArray[np.floating]) -> pd.DataFrame:
        errors, rows = np.abs(scores - self.labels) * self.spans, []
        for city in dict.fromkeys(self.cities):
            own = self.cities == city
            error = mean_of_defined([mean_of_defined(column) for column in errors[own].T])
            rows.append((city, own.sum(), mean_spearman(scores[own], self.labels[own]), error))
        return pd.DataFrame(rows, columns=["city", "photos", "spearman", "error"])

    def results(self, scores: NDArray[np.floating], kind: Kind) -> tuple[CityScore, ...]:
        rows = self.by_city(scores).dropna().sort_values("city").itertuples(index=False)
        return tuple(CityScore(city, kind, *figures) for city, *figures in rows)

    def setbacks(
        self, before: NDArray[np.floating], after: NDArray[np.floating], earlier: Sequence[str]
    ) -> list[str]:
        """Each loss that matters and is beyond sampling noise: in a city, or in the earlier ones together.

        Both measures are means over photos. Were the two models as good, each photo's change would be as
        likely to have the other sign, which gives the noise.
        """
        cities = list(dict.fromkeys(self.cities))
        groups = [(f"in {city}", self.cities == city, 1 / len(cities)) for city in cities]
        groups.insert(0, ("in its earlier cities", np.isin(self.cities, earlier), 1))
        old, new = self._terms(before), self._terms(after)
        return [
            f"{setback} {place}"
            for place, own, share in groups
            for setback in _setbacks(old[own], new[own], _FALSE_ALARMS * share)
        ]

    def reversals(self, scores: NDArray[np.floating]) -> Iterator[tuple[str, int, float]]:
        """Each city and dimension whose labels run against the scores, with their correlation."""
        for city in dict.fromkeys(self.cities):
            own = self.cities == city
            for dimension, labels in enumerate(self.labels[own].T):
                found = spearman(scores[own, dimension], labels)
                if found < _REVERSED and found * np.sqrt(np.isfinite(labels).sum() - 1) < -_REVERSED_ERRORS:
                    yield city, dimension, found

    def _terms(self, scores: NDArray[np.floating]) -> pd.DataFrame:
        """For each photo, terms whose means over a city are its Spearman correlation and its error."""
        labels = pd.DataFrame(self.labels, dtype=float)
        predicted = pd.DataFrame(scores, dtype=float).where(labels.notna())

        def standard_ranks(values: pd.DataFrame) -> pd.DataFrame:
            ranks = values.groupby(self.cities).rank()
            cities = ranks.groupby(self.cities)
            standard = (ranks - cities.transform("mean")) / cities.transform("std", ddof=0)
            return standard.where(cities.transform("count") >= FEWEST_ROWS)

        # Constant scores rank nothing.
        agreement = standard_ranks(predicted).fillna(0) * standard_ranks(labels)
        errors = (predicted - labels).abs() * self.spans
        return pd.DataFrame({"spearman": agreement.mean(axis=1), "error": errors.mean(axis=1)})


def _setbacks(before: pd.DataFrame, after: pd.DataFrame, chance: float) -> Iterator[str]:
    old, new, change = before.mean(), after.mean(), after - before
    noise = NormalDist().inv_cdf(1 - chance) * np.sqrt((change**2).sum()) / change.count()
    if new["error"] - old["error"] > max(noise["error"], _LEAST_RISE * old["error"]):
        yield f"its error rose from {old['error']:.3g} to {new['error']:.3g}"
    if old["spearman"] - new["spearman"] > max(noise["spearman"], _LEAST_FALL):
        yield f"its Spearman correlation fell from {old['spearman']:.2f} to {new['spearman']:.2f}"
