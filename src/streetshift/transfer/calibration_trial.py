"""What `suggest`, then `calibrate`, would gain in each target city, measured on its test rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.evaluation.scores import classification_scores, confusion_counts, regression_scores
from streetshift.spatial.blocks import block_numbers
from streetshift.spatial.partition import sampling_keys
from streetshift.transfer.deployed import Deployed
from streetshift.transfer.local_labels import correct_with_labels

BLOCK_M = 250
BUDGETS = (25, 50, 100, 200)
COLUMNS = ["city", "budget", "metric", "before", "after", "kept"]


def try_calibration(deployed: Deployed, labelled: pd.DataFrame) -> list[dict[str, Any]]:
    """Records with COLUMNS. Labels come from a city's adaptation pool, and `deployed` stays as it is."""
    return [record for city, rows in labelled.groupby("city") for record in _try_city(deployed, city, rows)]


def _try_city(deployed: Deployed, city: str, rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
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


def _scores(deployed: Deployed, test: pd.DataFrame) -> dict[str, float]:
    truth, predicted = test[deployed.task], deployed.predict(test)[deployed.task]
    if not deployed.model.encoding.classes:
        return regression_scores(truth, predicted)
    classes = pd.Index(sorted({*truth, *predicted}))
    codes = classes.get_indexer(truth), classes.get_indexer(predicted)
    return classification_scores(confusion_counts(*codes, len(classes)))
