"""Intervals from resampling clusters (cities or spatial blocks), never rows."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_DRAWS_AT_ONCE = 2_000_000


class Interval(TypedDict):
    mean: float
    low: float
    high: float


def cluster_interval(
    totals: Floats, statistic: Callable[[Floats], Floats], resamples: int, seed: int
) -> Interval:
    """95% percentile interval of a statistic of column sums; `totals` has one row a cluster.

    `statistic` maps one row of sums a resample to one value a resample. A single cluster has no
    spread to resample, so its bounds are NaN rather than falsely tight.
    """
    clusters = len(totals)
    estimate = float(statistic(totals.sum(axis=0, keepdims=True))[0]) if clusters else np.nan
    if clusters < 2 or np.isnan(estimate):
        return Interval(mean=estimate, low=np.nan, high=np.nan)
    generator = np.random.default_rng(seed)
    step = max(1, _DRAWS_AT_ONCE // clusters)
    sums = [
        totals[generator.integers(clusters, size=(min(step, resamples - start), clusters))].sum(axis=1)
        for start in range(0, resamples, step)
    ]
    low, high = np.nanpercentile(statistic(np.concatenate(sums)), [2.5, 97.5])
    return Interval(mean=estimate, low=float(low), high=float(high))


def mean_interval(values: ArrayLike, resamples: int, seed: int) -> Interval:
    """The equally weighted mean of one value a cluster. Undefined (NaN) values are left out."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    return cluster_interval(known[:, None], lambda sums: sums[:, 0] / len(known), resamples, seed)


def defined(interval: Interval) -> dict[str, float]:
    """The interval for a metrics file, which cannot hold NaN."""
    values = {"mean": interval["mean"], "low": interval["low"], "high": interval["high"]}
    return {name: round(value, 6) for name, value in values.items() if np.isfinite(value)}
