"""Intervals from resampling clusters (cities or spatial blocks), never rows."""

from collections.abc import Callable, Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_DRAWS_AT_ONCE = 100_000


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
    return cluster_intervals(totals, [statistic], resamples, seed)[0]


def cluster_intervals(
    totals: Floats, statistics: Iterable[Callable[[Floats], Floats]], resamples: int, seed: int
) -> list[Interval]:
    """`cluster_interval` for several statistics of the same resamples."""
    sums = _resampled_sums(totals, resamples, seed) if len(totals) > 1 else None
    intervals = []
    for statistic in statistics:
        estimate = float(statistic(totals.sum(axis=0, keepdims=True))[0]) if len(totals) else np.nan
        low = high = np.nan
        if sums is not None and not np.isnan(estimate):
            low, high = np.nanpercentile(statistic(sums), [2.5, 97.5]).tolist()
        intervals.append(Interval(mean=estimate, low=low, high=high))
    return intervals


def _resampled_sums(totals: Floats, resamples: int, seed: int) -> Floats:
    generator, columns, clusters = np.random.default_rng(seed), np.ascontiguousarray(totals.T), len(totals)
    step = max(1, _DRAWS_AT_ONCE // clusters)
    sums = []
    for start in range(0, resamples, step):
        drawn = generator.integers(clusters, size=(min(step, resamples - start), clusters))
        sums.append(np.column_stack([column.take(drawn).sum(axis=1) for column in columns]))
    return np.concatenate(sums)


def mean_interval(values: ArrayLike, resamples: int, seed: int) -> Interval:
    """The equally weighted mean of one value a cluster. Undefined (NaN) values are left out."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    return cluster_interval(known[:, None], lambda sums: sums[:, 0] / len(known), resamples, seed)


def defined(interval: Interval) -> dict[str, float]:
    """The interval for a metrics file, which cannot hold NaN."""
    values = {"mean": interval["mean"], "low": interval["low"], "high": interval["high"]}
    return {name: round(value, 6) for name, value in values.items() if np.isfinite(value)}
