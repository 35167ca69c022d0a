"""Regression and classification metrics of one city or area. An undefined metric is NaN."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

HIGHER_IS_BETTER = {"mae": False, "rmse": False, "r2": True, "macro_f1": True, "weighted_f1": True}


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
