"""Split-conformal intervals and prediction sets, and how well they and the applicability flag hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

LEVEL = 0.9

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class PredictionInterval:
    """What goes with a numeric outcome. Its outputs are one column of values."""

    name: str
    # Half the width; NaN where too few labels gave none.
    radius: float
    # What an output can be.
    ends: tuple[float, float]
    # The labels that outputs of 0 and 1 stand for.
    scale: tuple[float, float] = (0, 1)

    def columns(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        """On the scale of the labels."""
        values, (zero, one) = outputs[:, 0].astype(float), self.scale
        shifts = {"": 0, "_low": -self.radius, "_high": self.radius}
        # The value is clipped too, since single precision can round one at an end to just beyond it.
        return {
            self.name + suffix: zero + (one - zero) * (values + shift).clip(*self.ends)
            for suffix, shift in shifts.items()
        }

    def judge(self, outputs: Floats, labels: NDArray[Any]) -> dict[str, Any]:
        """Each row's `covered`, `width` and `error`. All, like `labels`, are on the scale of the outputs."""
        errors, (least, most) = misses_of(outputs, labels), self.ends
        low, high = ((outputs[:, 0] + shift).clip(least, most) for shift in (-self.radius, self.radius))
        covered = (errors <= self.radius) & (least <= labels) & (labels <= most)
        return {
            "covered": np.nan if math.isnan(self.radius) else covered,
            "width": high - low,
            "error": errors,
        }


@dataclass(frozen=True)
class PredictionSet:
    """What goes with a class. Its outputs are one column of probabilities a class."""

    name: str
    # The largest miss that a set admits.
    radius: float
    classes: Sequence[str]

    def columns(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        classes = np.array(self.classes)
        sets, which = np.unique(prediction_sets(outputs, self.radius), axis=0, return_inverse=True)
        written = np.array(["|".join(classes[members]) for members in sets])
        return {self.name: classes[outputs.argmax(axis=1)], f"{self.name}_set": written[which]}

    def judge(self, outputs: Floats, labels: NDArray[Any]) -> dict[str, Any]:
        """`labels` are class indices. A set's width is its number of classes, and a wrong class errs by 1."""
        sets, wrong = prediction_sets(outputs, self.radius), outputs.argmax(axis=1) != labels
        covered = sets[np.arange(len(labels)), labels] & (labels >= 0)
        return {"covered": covered, "width": sets.sum(axis=1), "error": wrong.astype(float)}


Uncertainty = PredictionInterval | PredictionSet


def prediction_table(
    outcomes: Sequence[Uncertainty], outputs: Floats, applicable: NDArray[np.bool_]
) -> pd.DataFrame:
    """Each outcome with its `_low` and `_high` or its `_set`, and `applicable`.

    The outcomes, in order, have equal shares of the columns of `outputs`.
    """
    columns: dict[str, NDArray[Any]] = {}
    for outcome, own in zip(outcomes, np.hsplit(outputs, len(outcomes)), strict=True):
        columns |= outcome.columns(own)
    return pd.DataFrame(columns).assign(applicable=applicable)


def conformal_radius(misses: ArrayLike) -> float:
    """The miss that a new row like these exceeds with a chance of at most 1 - LEVEL. NaN is ignored.

    With too few rows no finite radius has that guarantee, and the result is NaN.
    """
    known = np.sort(np.asarray(misses, dtype=float))
    known = known[~np.isnan(known)]
    rank = math.ceil(round((len(known) + 1) * LEVEL, 9))
    return float(known[rank - 1]) if rank <= len(known) else math.nan


def misses_of(outputs: Floats, labels: NDArray[np.number]) -> NDArray[np.float64]:
    """Absolute errors; or one less the true class's probability, where -1 is a class the model lacks."""
    if outputs.shape[1] == 1:
        return np.asarray(np.abs(outputs[:, 0].astype(float) - labels))
    chances = outputs[np.arange(len(outputs)), labels.astype(int)].astype(float)
    return np.where(labels < 0, 1.0, 1 - chances)


def prediction_sets(chances: Floats, radius: float) -> NDArray[np.bool_]:
    """Rows x classes. The likeliest class is always in, and without a radius so is every class."""
    within = ~(1 - chances.astype(float) > radius)
    return np.asarray(within | (chances == chances.max(axis=1, keepdims=True)))


def trust_by_city(rows: pd.DataFrame) -> pd.DataFrame:
    """From `city`, `applicable` and the columns that `judge` gives, one row a city."""
    flagged = ~rows["applicable"]
    parts = rows.assign(
        flagged=flagged, on=rows["error"].where(flagged), off=rows["error"].where(~flagged)
    ).groupby("city", observed=True)
    return parts.agg(
        rows=("error", "size"),
        error=("error", "mean"),
        coverage=("covered", "mean"),
        width=("width", "mean"),
        flagged_share=("flagged", "mean"),
        error_flagged=("on", "mean"),
        error_unflagged=("off", "mean"),
    ).reset_index()


def trust_summary(cities: pd.DataFrame) -> dict[str, float | str]:
    """City-equal means. The errors are compared in the cities that have rows of both kinds."""
    cities = cities.dropna(subset="coverage")
    if cities.empty:
        return {}
    worst = cities.nsmallest(1, "coverage").iloc[0]
    errors = cities[["error_flagged", "error_unflagged"]].astype(float).dropna().mean()
    means = pd.concat([cities[["coverage", "width", "flagged_share"]].mean(), errors]).dropna().round(6)
    return {
        **means.to_dict(),
        "worst_coverage": round(float(worst["coverage"]), 6),
        "worst_city": worst["city"],
    }
