"""Score every outcome, window and direction, on the outcome's own scale and on that of the fit."""

from collections.abc import Iterator

import pandas as pd

from streetshift.income.paths import METRICS, file_stem, write_results
from streetshift.income.results.predictions import BASELINE, Direction, Predictions
from streetshift.income.results.scoring import score_direction, scored_tracts
from streetshift.runtime.files import atomic
from streetshift.settings.income import Bootstrap, IncomeSettings
from streetshift.spatial.sphere import spatial_blocks


def run() -> None:
    bootstrap, predictions = IncomeSettings.load().bootstrap, Predictions.load()
    records = [
        {"outcome": direction.outcome, "window": direction.window, "direction": direction.name} | record
        for direction in predictions.directions
        for record in _records(direction, predictions.rows(direction), bootstrap)
    ]
    columns = ["outcome", "window", "direction", "model", "scale", "metric", "mean", "low", "high"]
    table = pd.DataFrame(records, columns=[*columns, "tracts", "blocks", "fits", "not_estimable"])
    write_results(METRICS / "scores.csv", table, synthetic=predictions.synthetic)
    _write_scatter_plots(predictions)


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
                    **interval,
                    **support,
                    "fits": fits[model],
                }


def _write_scatter_plots(predictions: Predictions) -> None:
    with atomic(METRICS / "scatter") as draft:
        draft.mkdir()
        for number, direction in enumerate(predictions.primary(), start=1):
            for model, rows in predictions.by_tract(direction).dropna(subset="observed").groupby("model"):
                if model != BASELINE:
                    path = draft / f"{file_stem(number, direction.name, model)}.csv"
                    write_results(
                        path, rows[["tract_id", "observed", "predicted"]], synthetic=predictions.synthetic
                    )
