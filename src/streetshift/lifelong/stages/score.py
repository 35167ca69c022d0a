"""Stage: score the stored predictions: the headline figures, and a table for each of the paper's."""

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.paths import HEADLINE, METHOD_MODELS, METRICS, PREDICTIONS, VALIDATION_SCORES, VOTES
from streetshift.lifelong.results.scoring import score, summarise
from streetshift.runtime.files import atomic, read_json, read_parquet, remove_others, write_csv, write_json
from streetshift.runtime.progress import log
from streetshift.settings.lifelong import LifelongSettings


def run() -> None:
    settings, dataset = LifelongSettings.load(), PhotoDataset.load()
    remove_others(PREDICTIONS, [f"{name}.parquet" for name in (*settings.methods, *settings.experiments)])
    remove_others(METHOD_MODELS, settings.methods)
    experiments: dict[str, pd.DataFrame] = {name: _predictions(name) for name in settings.experiments}
    scores = score(map(_predictions, settings.methods), dataset, read_parquet(VOTES), experiments)

    mark = synthetic_mark(dataset.synthetic)
    sizes = pd.DataFrame([_size(method, dataset) for method in settings.methods])
    for name, table in (scores.tables | {"sizes": sizes}).items():
        write_csv(METRICS / f"{name}.csv", table.assign(**mark))
    with atomic(METRICS / "experiments") as folder:
        # Never empty, since git could not keep it and DVC would warn.
        write_json(folder / "index.json", mark | {"experiments": settings.experiments})
        for name, table in scores.experiments.items():
            write_csv(folder / f"{name}.csv", table.assign(**mark))
    write_json(HEADLINE, mark | summarise(scores))
    methods = scores.tables["methods"].set_index("method")
    write_json(
        VALIDATION_SCORES, mark | {"spearman": methods["validation_spearman"].dropna().round(6).to_dict()}
    )

    log.info(methods[["seeds", "spearman", "mae", "bwt", "gap", "worst_city"]].round(3).to_string())
    if dataset.synthetic:
        log.info("These figures are from synthetic data, and say nothing about real cities.")
    if scores.tables["deciles"].empty:
        log.info("Error by socio-economic decile is not available: the photos have no indicator.")


def _predictions(name: str) -> pd.DataFrame:
    return read_parquet(PREDICTIONS / f"{name}.parquet")


def _size(method: str, dataset: PhotoDataset) -> dict[str, object]:
    model = read_json(METHOD_MODELS / method / "model.json")["description"]
    kept = sum(len(photos) for photos in model["kept_photos"].values())
    return {
        "method": method,
        "trained_parameters": model["trained_parameters"],
        "kept_photos": kept,
        "kept_share": kept / (len(dataset.rows("train")) + len(dataset.rows("val"))),
        "is_reference": model["is_reference"],
    }
