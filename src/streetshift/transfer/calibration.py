"""Correcting any deployed model with a few local labels, and estimating what that gains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV

from streetshift.errors import UserError
from streetshift.evaluation.bootstrap import Interval, cluster_interval
from streetshift.evaluation.scores import classification_scores, confusion_counts, regression_scores
from streetshift.spatial.partition import sampling_keys
from streetshift.spatial.sphere import block_numbers
from streetshift.transfer.model import DeployedTransfer, corrected
from streetshift.trust.intervals import Floats, conformal_radius, misses_of

FEWEST_LABELS = 20
# The side of the blocks that are held out whole.
BLOCK_M = 250
# What `try_calibration` tries, and the keys of its records.
BUDGETS = (25, 50, 100, 200)
COLUMNS = ["city", "budget", "metric", "before", "after", "kept"]

_FOLDS = 5
_PENALTIES = np.logspace(1, 5, 9)
# A city's offset is likelier than any one slope, so its column is larger and thus shrunk less.
_OFFSET_SCALE = 10.0


@dataclass(frozen=True)
class Gain:
    """Errors on labels that the correction was not fitted to: absolute, or for classes the balanced rate."""

    before: float
    after: float
    reduction: Interval
    kept: bool


def correct_with_labels(
    deployed: DeployedTransfer, rows: pd.DataFrame, blocks: NDArray[np.int64]
) -> tuple[DeployedTransfer, Gain]:
    """Fit a ridge to the model's local errors. Whole `blocks` are held out to judge it and set intervals."""
    encoding = deployed.model.encoding
    labels = encoding.labels(rows[deployed.task])
    _, block = np.unique(blocks, return_inverse=True)
    if len(rows) < FEWEST_LABELS or block.max() < _FOLDS - 1:
        raise UserError(
            f"Calibration needs {FEWEST_LABELS} labelled rows in {_FOLDS} places; "
            f"the table has {len(rows)} in {len(set(blocks))}."
        )
    outputs, features = replace(deployed, correction=None).outputs(rows), encoding.inputs(rows).features
    truth = np.eye(outputs.shape[1])[labels] if encoding.classes else labels[:, None]
    weights = 1 / np.bincount(labels)[labels] if encoding.classes else np.ones(len(rows))
    weights = weights / weights.mean()

    held_out = np.empty(outputs.shape)
    folds = np.random.default_rng(0).permutation(block.max() + 1)[block] % _FOLDS
    for own in (folds == fold for fold in range(_FOLDS)):
        correction = _fit(features[~own], (truth - outputs)[~own], weights[~own])
        held_out[own] = corrected(outputs[own], features[own], correction, deployed.range)

    before, after = (weights * _errors(each, labels) for each in (outputs, held_out))
    totals = np.column_stack([np.bincount(block, before - after), np.bincount(block, weights)]).astype(float)
    reduction = cluster_interval(totals, lambda sums: sums[:, 0] / sums[:, 1], resamples=2000, seed=0)
    gain = Gain(float(before.mean()), float(after.mean()), reduction, kept=reduction["mean"] > 0)
    calibrated = replace(
        deployed,
        correction=_fit(features, truth - outputs, weights) if gain.kept else None,
        radius=conformal_radius(misses_of(held_out if gain.kept else outputs, labels)),
        applicability=deployed.applicability.including(features),
    )
    return calibrated, gain


def _fit(features: Floats, residuals: Floats, weights: Floats) -> Floats:
    design = np.column_stack([np.full(len(features), _OFFSET_SCALE), features])
    ridge = RidgeCV(_PENALTIES, fit_intercept=False).fit(design, residuals, weights)
    correction: Floats = np.atleast_2d(ridge.coef_).T.copy()
    correction[0] *= _OFFSET_SCALE
    return correction


def _errors(outputs: Floats, labels: NDArray[np.number]) -> Floats:
    wrong = misses_of(outputs, labels) if outputs.shape[1] == 1 else outputs.argmax(axis=1) != labels
    return np.asarray(wrong, dtype=float)


def try_calibration(deployed: DeployedTransfer, labelled: pd.DataFrame) -> list[dict[str, Any]]:
    """Records with COLUMNS. Labels come from a city's adaptation pool, and `deployed` stays as it is."""
    return [record for city, rows in labelled.groupby("city") for record in _try_city(deployed, city, rows)]


def _try_city(deployed: DeployedTransfer, city: str, rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
    pool, test = (rows[rows["partition"] == name] for name in ("target_adapt", "target_test"))
    if pool.empty or test.empty:
        return
    # `calibrate` takes no class that the model lacks.
    if classes := deployed.model.encoding.classes:
        pool = pool[pool[deployed.task].isin(classes)]
    suggested = pool.iloc[np.argsort(sampling_keys(pool["image_id"], seed=0))]
    before = _scores(deployed, test)
    for budget in (size for size in BUDGETS if size <= len(pool)):
        labels = suggested.head(budget).sort_values("image_id")
        try:
            calibrated, gain = correct_with_labels(deployed, labels, block_numbers(labels, BLOCK_M))
        except UserError:
            # The labels lie in too few places, and `calibrate` would refuse them too.
            continue
        for metric, after in _scores(calibrated, test).items():
            if not np.isnan(after):
                values = city, budget, metric, round(before[metric], 8), round(after, 8), bool(gain.kept)
                yield dict(zip(COLUMNS, values, strict=True))


def _scores(deployed: DeployedTransfer, test: pd.DataFrame) -> dict[str, float]:
    truth, predicted = test[deployed.task], deployed.predict(test)[deployed.task]
    if not deployed.model.encoding.classes:
        return regression_scores(truth, predicted)
    classes = pd.Index(sorted({*truth, *predicted}))
    codes = classes.get_indexer(truth), classes.get_indexer(predicted)
    return classification_scores(confusion_counts(*codes, len(classes)))
