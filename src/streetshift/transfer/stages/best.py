"""Choose each task's model to deploy: a source-only one, on source validation."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import pandas as pd

from streetshift.evaluation.scores import HIGHER_IS_BETTER
from streetshift.gates.receipt import require_passed
from streetshift.runtime.files import atomic, read_parquet, remove_others
from streetshift.runtime.progress import log
from streetshift.transfer import paths
from streetshift.transfer.calibration import try_calibration
from streetshift.transfer.deployment import TransferStudy, deploy, load_fit
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.model import DeployedTransfer
from streetshift.transfer.results.predictions import Outcome, tabulate, write_run
from streetshift.transfer.results.scoring import per_city, score_predictions

# Gives the fit of a method, task, city and seed.
Fits = Callable[[str, str, None, int], TransferModel]


def run() -> None:
    require_passed("transfer")
    study = TransferStudy.load()
    methods = study.settings.methods
    remove_others(paths.CANDIDATES, [f"{method}.parquet" for method in methods])
    remove_others(paths.FITS, methods)
    candidates = (read_parquet(paths.CANDIDATES / f"{method}.parquet") for method in methods)

    models, outcomes = deploy_best(candidates, load_fit, study)

    with atomic(paths.DEPLOYED) as draft:
        draft.mkdir()
        for model in models:
            model.save(draft / model.task / "best")
    write_run("primary-best", outcomes, synthetic=study.dataset.synthetic)


def deploy_best(
    candidates: Iterable[pd.DataFrame], fits: Fits, study: TransferStudy
) -> tuple[list[DeployedTransfer], list[Outcome]]:
    """From each method's source-validation predictions, each task's model and its outcome as `best`."""
    scores = pd.concat(score_predictions(predictions)[0] for predictions in candidates)
    test = study.rows[study.rows["partition"] == "target_test"]
    models, outcomes = [], []
    for name, task in study.settings.tasks.items():
        metric = getattr(study.settings.selection, task.kind)
        relevant = scores[(scores["task"] == name) & (scores["metric"] == metric)].dropna()
        if relevant.empty:
            status = "not applicable: no source-only method was fitted"
            outcomes.append(Outcome({"task": name, "method": "best", "status": status}))
            continue
        deployed, trust = deploy(_choose(name, metric, relevant, fits), study)
        calibration = try_calibration(deployed, study.rows.dropna(subset=name))
        record = deployed.model.about | {"method": "best", "trust": trust, "calibration": calibration}
        models.append(deployed)
        outcomes.append(Outcome(record, tabulate(test, deployed.predict(test)[name], record)))
    return models, outcomes


def _choose(task: str, metric: str, scores: pd.DataFrame, fits: Fits) -> TransferModel:
    """The method is chosen on all of its seeds, and its lowest seed is deployed."""
    ranking = per_city(scores).groupby("method")["value"].mean()
    method = ranking.idxmax() if HIGHER_IS_BETTER[metric] else ranking.idxmin()
    model = fits(method, task, None, int(scores.loc[scores["method"] == method, "seed"].min()))
    candidates = [
        {"method": name, "metric": metric, "source_validation": round(value, 6), "chosen": name == method}
        for name, value in ranking.items()
    ]
    log.info(f"{task}: deploying {method} (source-validation {metric} {ranking[method]:.4f})")
    return replace(model, about=model.about | {"candidates": candidates})
