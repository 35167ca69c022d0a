"""Predictions against the truth, one score a fit, city and metric."""

import numpy as np
import pandas as pd

from streetshift.evaluation.scores import classification_scores, confusion_counts, regression_scores
from streetshift.runtime.files import read_parquet
from streetshift.transfer import layout
from streetshift.transfer.predictions import KEYS

_UNIT = [*KEYS, "city"]


def score_predictions(predictions: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores and confusion counts, both in long form. Rows whose target is missing are not scored."""
    scores, confusions = [], []
    for (setting, task), rows in predictions.groupby(["setting", "task"], observed=True):
        truth = read_parquet(layout.rows_path(setting), columns=["image_id", task]).dropna()
        position = pd.Index(truth["image_id"]).get_indexer(rows["image_id"])
        rows, observed = rows[position >= 0], truth[task].iloc[position[position >= 0]]
        units = rows.groupby(_UNIT, observed=True).indices
        if observed.dtype.kind == "f":
            values, predicted = observed.to_numpy(), rows["value"].to_numpy()
            found = {unit: regression_scores(values[i], predicted[i]) for unit, i in units.items()}
        else:
            classes = pd.Index(sorted({*truth[task].unique(), *rows["label"].unique()}))
            codes = classes.get_indexer(observed)
            predicted = rows["label"].cat.set_categories(classes).cat.codes.to_numpy()
            counts = {
                unit: confusion_counts(codes[i], predicted[i], len(classes)) for unit, i in units.items()
            }
            found = {unit: classification_scores(matrix) for unit, matrix in counts.items()}
            for unit, matrix in counts.items():
                confusions += [(*unit, classes[t], classes[p], matrix[t, p]) for t, p in np.argwhere(matrix)]
        scores += [
            (*unit, metric, value) for unit, metrics in found.items() for metric, value in metrics.items()
        ]
    return (
        _table(scores, {"metric": "str", "value": "float"}),
        _table(confusions, {"actual": "str", "predicted": "str", "rows": "int"}),
    )


def _table(records: list[tuple[object, ...]], types: dict[str, str]) -> pd.DataFrame:
    types = dict.fromkeys(_UNIT, "str") | {"seed": "int"} | types
    table = pd.DataFrame(records, columns=list(types)).astype(types)
    return table.sort_values(list(types)[:-1], ignore_index=True)
