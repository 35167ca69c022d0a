"""Choose each task's model to deploy: a source-only one, on source validation."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd

from streetshift.evaluation.scores import HIGHER_IS_BETTER
from streetshift.gates.receipt import require_passed
from streetshift.runtime.files import atomic, read_json, read_parquet, remove_others
from streetshift.runtime.progress import log
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.calibration import try_calibration
from streetshift.transfer.data.dataset import Dataset
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.model import deploy
from streetshift.transfer.results.predictions import Outcome, tabulate, write_run
from streetshift.transfer.results.scoring import per_city, score_predictions
from streetshift.trust.intervals import trust_by_city


def run() -> None:
    require_passed("transfer")
    settings, dataset = TransferSettings.load(), Dataset.load()
    remove_others(paths.CANDIDATES, [f"{method}.parquet" for method in settings.methods])
    remove_others(paths.FITS, settings.methods)
    candidates = (read_parquet(paths.CANDIDATES / f"{method}.parquet") for method in settings.methods)
    scores = pd.concat(score_predictions(predictions)[0] for predictions in candidates)
    outcomes = []
    with atomic(paths.DEPLOYED) as draft:
        draft.mkdir()
        for name, task in settings.tasks.items():
            metric = getattr(settings.selection, task.kind)
            relevant = scores[(scores["task"] == name) & (scores["metric"] == metric)].dropna()
            outcomes.append(_deploy(name, relevant, draft / name / "best", settings, dataset))
    write_run("primary-best", outcomes, synthetic=dataset.synthetic)


def _deploy(
    task: str, scores: pd.DataFrame, folder: Path, settings: TransferSettings, dataset: Dataset
) -> Outcome:
    if scores.empty:
        status = "not applicable: no source-only method was fitted"
        return Outcome({"task": task, "method": "best", "status": status})
    model = _choose(task, scores)
    rows = read_parquet(paths.rows_path(PRIMARY))
    labelled = rows.dropna(subset=task)
    columns = list(dict.fromkeys(["partition", "city", task, *model.encoding.features, *dataset.context]))
    study = {
        "seed": model.about["seed"],
        "network": settings.network.model_dump(),
        "training": settings.training.model_dump(),
        "options": settings.options,
        "context": dataset.context,
        "preprocessing": read_json(paths.preprocessing_path(PRIMARY, task)),
    }
    facts = {
        "task": task,
        "column": settings.tasks[task].column,
        "range": model.range,
        "synthetic": dataset.synthetic,
        "study": study,
        "scenes": dataset.scenes if settings.tasks[task].column == "typology" else {},
    }
    deployed = deploy(model, labelled.loc[labelled["partition"].str.startswith("source"), columns], facts)

    # The model and its intervals are fixed by now; test labels only measure them.
    judged = deployed.judge(labelled[labelled["partition"] == "target_test"])
    trust = json.loads(trust_by_city(judged).to_json(orient="records", double_precision=6))
    shown = [{key: city[key] for key in ("city", "rows", "error", "coverage")} for city in trust]
    replace(deployed, facts=facts | {"scores": shown}).save(folder)
    test, record = rows[rows["partition"] == "target_test"], model.about | {"method": "best", "trust": trust}
    record["calibration"] = try_calibration(deployed, labelled)
    return Outcome(record, tabulate(test, deployed.predict(test)[task], record))


def _choose(task: str, scores: pd.DataFrame) -> TransferModel:
    """The method is chosen on all of its seeds; its lowest seed is deployed, and scored as `best`."""
    metric = scores["metric"].iloc[0]
    ranking = per_city(scores).groupby("method")["value"].mean()
    method = ranking.idxmax() if HIGHER_IS_BETTER[metric] else ranking.idxmin()
    seed = int(scores.loc[scores["method"] == method, "seed"].min())
    model = TransferModel.load(paths.fit_folder(method, task, None, seed), [REGISTRY.find(method)])
    candidates = [
        {"method": name, "metric": metric, "source_validation": round(value, 6), "chosen": name == method}
        for name, value in ranking.items()
    ]
    log.info(f"{task}: deploying {method} (source-validation {metric} {ranking[method]:.4f})")
    return replace(model, about=model.about | {"candidates": candidates})
