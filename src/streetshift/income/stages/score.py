"""Score every outcome, window and direction, on the outcome's own scale and on that of the fit."""

from collections.abc import Iterator

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.income import paths
from streetshift.income.results.predictions import BASELINE, Direction, Predictions
from streetshift.income.results.scoring import score_direction, scored_tracts
from streetshift.runtime.files import atomic, write_csv
from streetshift.settings.income import Bootstrap, IncomeSettings
from streetshift.spatial.sphere import spatial_blocks

_COLUMNS = [
    *("outcome", "window", "direction", "model", "scale", "metric"),
    *("mean", "low", "high", "tracts", "blocks", "fits", "not_estimable"),
]


def run() -> None:
    predictions = Predictions.load()
    scores, scatters = score(predictions, IncomeSettings.load().bootstrap)
    mark = synthetic_mark(predictions.synthetic)
    write_csv(paths.SCORES, scores.assign(**mark))
    with atomic(paths.SCATTER) as draft:
        draft.mkdir()
        for name, tracts in scatters.items():
            write_csv(draft / f"{name}.csv", tracts.assign(**mark))


def score(predictions: Predictions, bootstrap: Bootstrap) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Every score with its interval; and by name, the tracts behind each of the primary analysis's."""
    records = [
        {"outcome": direction.outcome, "window": direction.window, "direction": direction.name} | record
        for direction in predictions.directions
        for record in _records(direction, predictions.rows(direction), bootstrap)
    ]
    scatters = {
        paths.file_stem(number, direction.name, model): rows[["tract_id", "observed", "predicted"]]
        for number, direction in enumerate(predictions.primary(), start=1)
        for model, rows in predictions.by_tract(direction).dropna(subset="observed").groupby("model")
        if model != BASELINE
    }
    return pd.DataFrame(records, columns=_COLUMNS), scatters


def _records(direction: Direction, rows: pd.DataFrame, bootstrap: Bootstrap) -> Iterator[dict[str, object]]:
    if direction.not_estimable:
        yield {"not_estimable": direction.not_estimable}
        return
    tracts = scored_tracts(rows)
    support = {"tracts": len(tracts), "blocks": spatial_blocks(tracts, bootstrap.block_m).max() + 1}
    fits = rows.groupby("model")["seed"].nunique()
    for scale in ("original", "log1p") if direction.scale == "log1p" else ("original",):
        for model, metrics in score_direction(rows, bootstrap, log1p=scale == "log1p").items():
            for metric, interval in metrics.items():
                yield {
                    "model": model,
                    "scale": scale,
                    "metric": metric,
                    "fits": fits[model],
                    **interval,
                    **support,
                }
