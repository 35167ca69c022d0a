"""Errors in a target area, with intervals from resampling square blocks of tract centroids."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from streetshift.evaluation.bootstrap import Floats, Interval, cluster_interval
from streetshift.income.results.predictions import BASELINE
from streetshift.settings.income import Bootstrap
from streetshift.spatial.sphere import spatial_blocks

# What is summed over a block: these four, then each seed's absolute errors, then each seed's squared ones.
_TRACTS, _OUTCOME, _SQUARED_OUTCOME, _BASELINE_ERROR, _ERRORS = range(5)


def scored_tracts(rows: pd.DataFrame) -> pd.DataFrame:
    """Of one direction's predictions, each tract that has an outcome, once."""
    return rows.dropna(subset="observed").drop_duplicates("tract_id").set_index("tract_id").sort_index()


def score_direction(
    rows: pd.DataFrame, bootstrap: Bootstrap, *, log1p: bool = False
) -> dict[str, dict[str, Interval]]:
    """Model to metric to interval. A metric is averaged over seeds within each resample.

    Every model meets the same resamples, so `mae_minus_constant` is a paired difference.
    """
    tracts = scored_tracts(rows)
    blocks = spatial_blocks(tracts, bootstrap.block_m)
    truth = (np.log1p(tracts[["observed"]]) if log1p else tracts[["observed"]]).to_numpy()
    wide = rows.pivot(index="tract_id", columns=["model", "seed"], values="fitted" if log1p else "predicted")
    errors = {model: wide[model].loc[tracts.index].to_numpy() - truth for model in rows["model"].unique()}
    # Centred, so that the variance is not a difference of two huge sums.
    centred = truth - np.median(truth)
    shared = [np.ones_like(truth), centred, centred**2, np.abs(errors[BASELINE])]
    scores = {}
    for model, error in errors.items():
        totals = pd.DataFrame(np.hstack([*shared, np.abs(error), error**2])).groupby(blocks).sum().to_numpy()
        interval = partial(cluster_interval, totals, resamples=bootstrap.resamples, seed=bootstrap.seed)
        scores[model] = {metric: interval(statistic) for metric, statistic in _METRICS.items()}
    del scores[BASELINE]["mae_minus_constant"]
    return scores


def _mean_errors(sums: Floats) -> list[Floats]:
    """Mean absolute and mean squared errors, one row a resample and one column a seed."""
    return np.hsplit(sums[:, _ERRORS:] / sums[:, [_TRACTS]], 2)


def _mae(sums: Floats) -> Floats:
    return np.asarray(_mean_errors(sums)[0].mean(axis=1))


def _rmse(sums: Floats) -> Floats:
    return np.asarray(np.sqrt(_mean_errors(sums)[1]).mean(axis=1))


def _r2(sums: Floats) -> Floats:
    """Against the mean of the resampled target tracts, and never clipped at zero."""
    mean_square = sums[:, _SQUARED_OUTCOME] / sums[:, _TRACTS]
    variance = mean_square - (sums[:, _OUTCOME] / sums[:, _TRACTS]) ** 2
    # A resample whose outcomes are all equal has no R2, whatever rounding leaves of its variance.
    variance[variance <= 1e-12 * mean_square] = np.nan
    return np.asarray(1 - _mean_errors(sums)[1].mean(axis=1) / variance)


def _mae_minus_constant(sums: Floats) -> Floats:
    return _mae(sums) - sums[:, _BASELINE_ERROR] / sums[:, _TRACTS]


_METRICS: dict[str, Callable[[Floats], Floats]] = {
    "mae": _mae,
    "rmse": _rmse,
    "r2": _r2,
    "mae_minus_constant": _mae_minus_constant,
}
