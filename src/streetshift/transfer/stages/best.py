"""Choose each task's model to deploy: a source-only one, on source validation."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from streetshift.evaluation.scores import HIGHER_IS_BETTER
from streetshift.gates.receipt import require_passed
from streetshift.runtime.files import atomic
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import layout
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.model import TransferModel
from streetshift.transfer.predictions import Outcome, read_inputs, tabulate, write_run
from streetshift.transfer.results.comparisons import per_city
from streetshift.transfer.results.scoring import score_predictions


def run() -> None:
    require_passed("transfer")
    settings, dataset = TransferSettings.load(), Dataset.load()
    candidates = (pd.read_parquet(layout.CANDIDATES / f"{method}.parquet") for method in settings.methods)
    scores = pd.concat(score_predictions(predictions)[0] for predictions in candidates)
    outcomes = []
    with atomic(layout.DEPLOYED) as draft:
        draft.mkdir()
        for name, task in settings.tasks.items():
            metric = getattr(settings.selection, task.kind)
            relevant = scores[(scores["task"] == name) & (scores["metric"] == metric)].dropna()
            outcomes.append(_deploy(name, metric, relevant, draft / name / "best"))
    write_run("primary-best", outcomes, synthetic=dataset.synthetic)


def _deploy(task: str, metric: str, scores: pd.DataFrame, folder: Path) -> Outcome:
    """The method is chosen on all of its seeds; its lowest seed is deployed, and scored as `best`."""
    if scores.empty:
        return Outcome(
            {"task": task, "method": "best", "status": "not applicable: no source-only method was fitted"}
        )
    ranking = per_city(scores).groupby("method")["value"].mean()
    method = ranking.idxmax() if HIGHER_IS_BETTER[metric] else ranking.idxmin()
    seed = int(scores.loc[scores["method"] == method, "seed"].min())
    model = TransferModel.load(layout.fit_folder(method, task, None, seed))
    candidates = [
        {"method": name, "metric": metric, "source_validation": round(value, 6), "chosen": name == method}
        for name, value in ranking.items()
    ]
    model = replace(model, about=model.about | {"candidates": candidates})
    model.save(folder)
    print(f"{task}: deploying {method} (source-validation {metric} {ranking[method]:.4f})")
    record = model.about | {"method": "best"}
    rows = read_inputs(PRIMARY, ["target_test"], model.encoding.features)
    return Outcome(record, tabulate(rows, model.predict(rows), record))
