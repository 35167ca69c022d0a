"""Split-conformal intervals and prediction sets, and how well they and the applicability flag hold."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

LEVEL = 0.9


def conformal_radius(misses: ArrayLike) -> float:
    """The miss that a new row like these exceeds with a chance of at most 1 - LEVEL. NaN is ignored.

    With too few rows no finite radius has that guarantee, and the result is NaN.
    """
    known = np.sort(np.asarray(misses, dtype=float))
    known = known[~np.isnan(known)]
    rank = math.ceil(round((len(known) + 1) * LEVEL, 9))
    return float(known[rank - 1]) if rank <= len(known) else math.nan


def misses_of(outputs: NDArray[np.floating], labels: NDArray[np.number]) -> NDArray[np.float64]:
    """Absolute errors; or one less the true class's probability, where -1 is a class the model lacks."""
    if outputs.shape[1] == 1:
        return np.asarray(np.abs(outputs[:, 0].astype(float) - labels))
    chances = outputs[np.arange(len(outputs)), labels.astype(int)].astype(float)
    return np.where(labels < 0, 1.0, 1 - chances)


def prediction_sets(chances: NDArray[np.floating], radius: float) -> NDArray[np.bool_]:
    """Rows x classes. The likeliest class is always in, and without a radius so is every class."""
    within = ~(1 - chances.astype(float) > radius)
    return np.asarray(within | (chances == chances.max(axis=1, keepdims=True)))


def trust_by_city(rows: pd.DataFrame) -> pd.DataFrame:
    """From `city`, `covered`, `width`, `applicable` and `error`, one row a city."""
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
