"""Rank agreement, and how it moves along a stream of cities."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

# With two labelled rows a rank correlation can only be 1 or -1.
FEWEST_ROWS = 3


def spearman(predicted: ArrayLike, truth: ArrayLike) -> float:
    """Spearman correlation over the rows whose truth is present.

    NaN where the truth cannot rank the rows. A constant prediction ranks nothing and scores 0,
    so that a collapsed model cannot drop out of an average.
    """
    scores, labels = np.asarray(predicted, dtype=float), np.asarray(truth, dtype=float)
    present = ~np.isnan(labels)
    scores, labels = scores[present], labels[present]
    if len(labels) < FEWEST_ROWS or np.ptp(labels) == 0:
        return np.nan
    if np.ptp(scores) == 0:
        return 0.0
    # Not SciPy's ranks: importing them would add half a second to every command that loads a model.
    return float(np.corrcoef(pd.Series(scores).rank(), pd.Series(labels).rank())[0, 1])


def mean_spearman(predicted: ArrayLike, truth: ArrayLike) -> float:
    """`spearman` of each column of two rows x dimensions arrays, averaged where it is defined."""
    columns = zip(np.asarray(predicted).T, np.asarray(truth).T, strict=True)
    return mean_of_defined([spearman(scores, labels) for scores, labels in columns])


def chance_margin(sizes: ArrayLike) -> float:
    """How far from zero chance takes the mean Spearman correlation of groups of these sizes, at 95%."""
    rows = np.asarray(sizes, dtype=float)
    # By chance, a rank correlation over n rows has a variance of 1 / (n - 1).
    return float(1.96 * np.sqrt((1 / (rows - 1)).sum()) / len(rows))


def mean_of_defined(values: ArrayLike) -> float:
    """The mean of what is not NaN, or NaN."""
    numbers = np.asarray(values, dtype=float)
    defined = numbers[~np.isnan(numbers)]
    return float(defined.mean()) if len(defined) else np.nan


def pairwise_accuracy(left: ArrayLike, right: ArrayLike, left_won: ArrayLike) -> float:
    """Share of decisive votes whose winner has the higher score. Equal scores earn a half."""
    margins = np.asarray(left, dtype=float) - np.asarray(right, dtype=float)
    return mean_of_defined((np.sign(np.where(left_won, margins, -margins)) + 1) / 2)


def backward_transfer(accuracy: NDArray[np.float64]) -> float:
    """Mean change on each earlier city between its own turn and the end; negative is forgetting.

    `accuracy[i, j]` is the score on city j after training on city i, both in stream order.
    """
    return mean_of_defined((accuracy[-1] - accuracy.diagonal())[:-1])


def forward_transfer(accuracy: NDArray[np.float64]) -> float:
    """Mean score on each city just before its turn, above an untrained model's zero."""
    return mean_of_defined(accuracy.diagonal(offset=1))
