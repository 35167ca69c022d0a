"""Score the saved predictions. This stage always exists, so that a report can depend on it."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.evaluation.bootstrap import Interval, defined
from streetshift.runtime.files import atomic, read_parquet, remove_others, write_csv, write_json
from streetshift.runtime.progress import log, track
from streetshift.settings.base import Studies
from streetshift.settings.transfer import PRIMARY, Bootstrap, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.results.predictions import KEYS, read_run
from streetshift.transfer.results.scoring import Comparisons, per_city, score_predictions
from streetshift.trust.intervals import trust_summary

# The analysis, its fits' records, and their predictions.
SavedRun = tuple[str, list[dict[str, Any]], pd.DataFrame]

_RECORD = ["analysis", *KEYS, "city", "status", "inputs_sha256", "settings_sha256", "code_sha256", "access"]
_TRUST = ["city", "rows", "error", "coverage", "width", "flagged_share", "error_flagged", "error_unflagged"]
_CALIBRATION = ["city", "budget", "metric", "before", "after", "kept"]
# `dvc plots` looks for these whether or not the study is on.
_PLOTTED = {
    "methods": ["method", "mean"],
    "label_budgets": ["budget", "mean"],
    "confusion": ["actual", "predicted"],
}


def run() -> None:
    if not Studies.load().transfer:
        remove_others(paths.PREDICTIONS, ())
        with atomic(paths.TABLES) as draft:
            for name, columns in _PLOTTED.items():
                write_csv(draft / f"{name}.csv", pd.DataFrame(columns=columns))
        write_json(paths.HEADLINE, {})
        return
    settings, dataset = TransferSettings.load(), TableDataset.load()
    folders = list(_runs(settings))
    runs = ((analysis, *read_run(name)) for analysis, name in track(folders, "Scoring", len(folders)))
    tables, mark = summarise(dataset, runs, settings.bootstrap), synthetic_mark(dataset.synthetic)
    remove_others(paths.PREDICTIONS, [name for _, name in folders])
    with atomic(paths.TABLES) as draft:
        for name, table in tables.items():
            write_csv(draft / f"{name}.csv", table.assign(**mark))
        trust = {task: trust_summary(cities) for task, cities in tables["trust"].groupby("task")}
        write_json(draft / "trust.json", trust | mark)
    write_json(paths.HEADLINE, _headline(tables["methods"]) | mark)
    outcomes = tables["fits"]["status"].str.split(":").str[0].value_counts().drop("fitted", errors="ignore")
    for kind, count in outcomes.items():
        log.info(f"{count} {kind}: see {paths.TABLES / 'fits.csv'}")


def summarise(
    dataset: TableDataset, runs: Iterable[SavedRun], bootstrap: Bootstrap
) -> dict[str, pd.DataFrame]:
    """Every table of the study, by name. Only one run's predictions need be in memory at a time."""
    records, scores, confusions = _score_runs(runs)
    comparisons = Comparisons(scores, bootstrap)
    return _population_tables(dataset) | {
        "fits": records[_RECORD],
        "selection": _of_best(records, "candidates", ["method", "metric", "source_validation", "chosen"]),
        "trust": _of_best(records, "trust", _TRUST),
        "calibration": _of_best(records, "calibration", _CALIBRATION),
        "per_seed": scores,
        "per_city": per_city(scores),
        "methods": comparisons.methods(),
        "paired": comparisons.paired(),
        "spatial": comparisons.spatial(),
        "label_budgets": comparisons.label_budgets(records),
        "sensitivities": comparisons.sensitivities(),
        **_confusion_tables(confusions, scores),
    }


def _runs(settings: TransferSettings) -> Iterator[tuple[str, str]]:
    """The analysis and folder of each run that is switched on."""
    yield from ((PRIMARY, f"primary-{method}") for method in (*settings.methods, "best"))
    yield from (("spatial", f"spatial-{setting}") for setting in settings.partition.further)
    yield from (("continuation", f"continuation-{parent}") for parent in settings.continuation.parents)
    yield from ((name, f"sensitivity-{name}") for name in settings.sensitivities.run)


def _score_runs(runs: Iterable[SavedRun]) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    records, scores, confusions = [], [], []
    for analysis, fits, predictions in runs:
        records += [{"analysis": analysis} | fit for fit in fits]
        run_scores, run_confusions = score_predictions(predictions)
        run_scores.insert(0, "analysis", analysis)
        scores.append(run_scores)
        if analysis == PRIMARY:
            confusions.append(run_confusions)
    table = pd.DataFrame(records, columns=[*_RECORD, "candidates", "trust", "calibration"])
    table = table.astype({"seed": "Int64"})
    return table, pd.concat(scores, ignore_index=True), pd.concat(confusions, ignore_index=True)


def _population_tables(dataset: TableDataset) -> dict[str, pd.DataFrame]:
    cities = [
        {"setting": setting, "city": name} | city.model_dump()
        for setting, by_name in dataset.cities.items()
        for name, city in by_name.items()
    ]
    tables = {
        "cities": pd.DataFrame(cities),
        "fates": pd.concat(_fates(setting) for setting in dataset.cities),
        "outcomes": pd.DataFrame([{"task": task} | counts for task, counts in dataset.outcomes.items()]),
    }
    if dataset.crosswalk:
        tables["crosswalk"] = pd.DataFrame([dataset.crosswalk])

    rows = read_parquet(paths.rows_path(PRIMARY), columns=["city", "partition", *dataset.tasks])
    test = rows[rows["partition"] == "target_test"]
    numeric = [name for name, task in dataset.tasks.items() if task.numeric]
    classes = [name for name in dataset.tasks if name not in numeric]
    if numeric:
        values = test.melt("city", numeric, "task", " value").groupby(["task", "city"])[" value"]
        moments = {"rows": values.count(), "mean": values.mean(), "variance": values.var(ddof=0)}
        tables["target_variance"] = pd.DataFrame(moments).reset_index()
    if classes:
        labels = test.melt("city", classes, "task", " class").rename(columns={" class": "class"})
        tables["class_support"] = labels.groupby(["task", "city", "class"]).size().reset_index(name="rows")
    return tables


def _fates(setting: str) -> pd.DataFrame:
    keys = ["city", "fate", "reason"]
    manifest = read_parquet(paths.manifest_path(setting), columns=keys)
    counts = manifest.groupby(keys, observed=True).size().reset_index(name="rows")
    return counts.astype(dict.fromkeys(keys, "str")).assign(setting=setting)[["setting", *keys, "rows"]]


def _of_best(records: pd.DataFrame, key: str, columns: list[str]) -> pd.DataFrame:
    """A table that the record of each task's deployed model carries."""
    best = records.dropna(subset=key)
    rows = [{"task": task} | row for task, own in zip(best["task"], best[key], strict=True) for row in own]
    return pd.DataFrame(rows, columns=["task", *columns])


def _confusion_tables(confusions: pd.DataFrame, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Counts averaged over seeds, by city and summed over cities."""
    unit = ["task", "method", "city"]
    seeds = scores[scores["analysis"] == PRIMARY].groupby(unit)["seed"].nunique()
    totals = (
        confusions.groupby([*unit, "actual", "predicted"])["rows"].sum().reset_index().join(seeds, on=unit)
    )
    by_city = totals.assign(rows=totals["rows"] / totals["seed"]).drop(columns="seed")
    pooled = by_city.groupby(["task", "method", "actual", "predicted"])["rows"].sum().reset_index()
    return {"confusion_per_city": by_city, "confusion": pooled}


def _headline(methods: pd.DataFrame) -> dict[str, Any]:
    headline: dict[str, Any] = {}
    for row in methods.itertuples():
        interval = defined(Interval(mean=row.mean, low=row.low, high=row.high))
        headline.setdefault(row.task, {}).setdefault(row.method, {})[row.metric] = interval
    return headline
