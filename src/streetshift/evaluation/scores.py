"""Metrics of one city or area: errors, classes and rank agreement. An undefined metric is NaN."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

HIGHER_IS_BETTER = {"mae": False, "rmse": False, "r2": True, "macro_f1": True, "weighted_f1": True}
# With two labelled rows a rank correlation can only be 1 or -1.
FEWEST_ROWS = 3


def regression_scores(truth: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """R2 is against the mean of `truth` itself, so a transferred model can score below zero."""
    observed = np.asarray(truth, dtype=float)
    errors = np.asarray(predicted, dtype=float) - observed
    squared = float(np.mean(errors**2))
    return {
        "mae": float(np.mean(np.abs(errors))),
        "rmse": squared**0.5,
        "r2": 1 - squared / float(observed.var()) if np.ptp(observed) > 0 else np.nan,
    }


def confusion_counts(truth: ArrayLike, predicted: ArrayLike, classes: int) -> NDArray[np.int64]:
    """Rows are true classes and columns predicted ones, both given as indices."""
    cells = np.asarray(truth, dtype=np.int64) * classes + np.asarray(predicted, dtype=np.int64)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def classification_scores(confusion: NDArray[np.int64]) -> dict[str, float]:
    """Macro-F1 averages over the classes that occur in the true labels."""
    support = confusion.sum(axis=1)
    present = support > 0
    f1 = 2 * confusion.diagonal()[present] / (support + confusion.sum(axis=0))[present]
    return {"macro_f1": float(f1.mean()), "weighted_f1": float(np.average(f1, weights=support[present]))}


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
