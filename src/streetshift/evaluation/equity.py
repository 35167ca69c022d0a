"""Equity diagnostics for any predictions: who is served worst, and is the gap more than noise."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from streetshift.evaluation.scores import mean_of_defined, mean_spearman

DECILES = 10

_QUANTILES_AT_ONCE = 2_000_000


def disparity(scores_by_group: ArrayLike) -> dict[str, float]:
    """The standard deviation (`gap`), `range` and `worst` of the groups that have a score."""
    scores = pd.Series(np.asarray(scores_by_group, dtype=float))
    return {
        "gap": float(scores.std(ddof=0)),
        "range": float(scores.max() - scores.min()),
        "worst": float(scores.min()),
    }


def gap_from_noise(
    predicted: NDArray[np.float64],
    truth: NDArray[np.float64],
    groups: ArrayLike,
    random: np.random.Generator,
    draws: int,
) -> float:
    """The mean gap in Spearman if every group were served equally well.

    Rows are ranked within their group, which removes differences of level, and then dealt out
    again to groups of the same sizes. Rows count as independent, so this errs on the low side.
    """
    names = np.asarray(groups)
    predicted = np.where(np.isnan(truth), np.nan, predicted)
    scores, labels = (_centred_ranks(values, names) for values in (predicted, truth))
    ends = np.cumsum(np.unique(names, return_counts=True)[1])[:-1]
    gaps = []
    for _ in range(draws):
        dealt = np.split(random.permutation(len(names)), ends)
        gaps.append(disparity([mean_spearman(scores[rows], labels[rows]) for rows in dealt])["gap"])
    return mean_of_defined(gaps)


def _centred_ranks(values: NDArray[np.float64], groups: NDArray[np.generic]) -> NDArray[np.float64]:
    grouped = pd.DataFrame(values).groupby(groups)
    return np.asarray((grouped.rank() - 0.5) / grouped.transform("count"), dtype=float)


def mean_wasserstein(samples: Sequence[NDArray[np.float64]]) -> float:
    """Mean distance between the score distributions of every two groups, ignoring NaN."""
    groups = [np.sort(known) for sample in samples if len(known := sample[~np.isnan(sample)])]
    if len(groups) < 2:
        return np.nan
    # The distance is the area between two quantile functions, and all of them are flat between these shares.
    shares = np.unique(np.concatenate([np.arange(size + 1) / size for size in set(map(len, groups))]))
    middles, widths = (shares[1:] + shares[:-1]) / 2, np.diff(shares)
    # Among sorted numbers, the kth is the larger of k pairs and the smaller of the others.
    weights = 2 * np.arange(len(groups)) - (len(groups) - 1)
    total, step = 0.0, max(1, _QUANTILES_AT_ONCE // len(groups))
    for start in range(0, len(middles), step):
        some = slice(start, start + step)
        quantiles = np.column_stack([group[(middles[some] * len(group)).astype(int)] for group in groups])
        total += float(((np.sort(quantiles) * weights).sum(axis=1) * widths[some]).sum())
    return total / math.comb(len(groups), 2)


def decile_of(indicator: pd.Series) -> pd.Series:
    position = (indicator.rank() - 0.5) / len(indicator)
    return (position * DECILES).astype(int) + 1


def error_by_decile(errors: ArrayLike, indicator: ArrayLike) -> pd.DataFrame:
    """`decile` (1 is the lowest indicator), `mae` and `rows`. Equal indicators share a decile."""
    rows = pd.DataFrame({"error": np.abs(errors), "indicator": np.asarray(indicator)}).dropna()
    rows["decile"] = decile_of(rows["indicator"])
    return rows.groupby("decile", as_index=False).agg(mae=("error", "mean"), rows=("error", "size"))
