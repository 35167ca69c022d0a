"""Score the stored predictions: the headline figures, and a table for each of the paper's."""

import math

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.paths import HEADLINE, METHOD_MODELS, METRICS, PREDICTIONS, VALIDATION_SCORES, VOTES
from streetshift.lifelong.results.scoring import experiment_table, method_tables, read_fits
from streetshift.runtime.files import atomic, read_json, read_parquet, remove_others, write_csv, write_json
from streetshift.runtime.progress import log
from streetshift.settings.lifelong import LifelongSettings

HEADLINE_METRICS = ("spearman", "mae", "bwt", "fwt", "gap", "noise_gap", "worst_city", "pairwise_accuracy")


def run() -> None:
    settings, dataset = LifelongSettings.load(), Dataset.load()
    remove_others(PREDICTIONS, [f"{name}.parquet" for name in (*settings.methods, *settings.experiments)])
    remove_others(METHOD_MODELS, settings.methods)
    mark = synthetic_mark(dataset.synthetic)
    fits = [fit for method in settings.methods for fit in read_fits(method, dataset)]
    tables = method_tables(fits, dataset, read_parquet(VOTES))
    tables["sizes"] = pd.DataFrame([_size(method, dataset) for method in settings.methods])
    for name, table in tables.items():
        write_csv(METRICS / f"{name}.csv", table.assign(**mark))
    with atomic(METRICS / "experiments") as folder:
        # Never empty, since git could not keep it and DVC would warn.
        write_json(folder / "index.json", mark | {"experiments": settings.experiments})
        for name in settings.experiments:
            write_csv(folder / f"{name}.csv", experiment_table(name, read_fits(name, dataset)).assign(**mark))

    methods = tables["methods"].set_index("method")
    headline = {method: _headline(row) for method, row in methods.iterrows()}
    write_json(HEADLINE, mark | headline)
    write_json(
        VALIDATION_SCORES, mark | {"spearman": methods["validation_spearman"].dropna().round(6).to_dict()}
    )

    log.info(methods[["seeds", "spearman", "mae", "bwt", "gap", "worst_city"]].round(3).to_string())
    if dataset.synthetic:
        log.info("These figures are from synthetic data, and say nothing about real cities.")
    if tables["deciles"].empty:
        log.info("Error by socio-economic decile is not available: the photos have no indicator.")


def _headline(row: pd.Series) -> dict[str, dict[str, float]]:
    """What is undefined, such as backward transfer over one city, is left out: DVC drops nulls."""
    return {
        metric: {"mean": round(row[metric], 6), "sd": round(row[f"{metric}_sd"], 6)}
        for metric in HEADLINE_METRICS
        if not math.isnan(row[metric])
    }


def _size(method: str, dataset: Dataset) -> dict[str, object]:
    model = read_json(METHOD_MODELS / method / "model.json")["description"]
    kept = sum(len(photos) for photos in model["kept_photos"].values())
    return {
        "method": method,
        "trained_parameters": model["trained_parameters"],
        "kept_photos": kept,
        "kept_share": kept / (len(dataset.rows("train")) + len(dataset.rows("val"))),
    }
