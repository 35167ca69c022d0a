"""Fitting every model on every split, and predicting the target areas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.datasets.provenance import synthetic_mark
from streetshift.gates.receipt import require_passed
from streetshift.income import paths
from streetshift.income.data.dataset import TEST, TRAIN, VALIDATION, Plan, Split, load_splits
from streetshift.income.methods import Grid, Labelled, Trial, fit_model, require_models, seeds_of
from streetshift.income.results.predictions import BASELINE, COLUMNS, Direction, Predictions
from streetshift.runtime.files import write_csv
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.settings.income import IncomeSettings, Models
from streetshift.tables.preprocessing import transform
from streetshift.tables.ranges import predicted_range

_TRIAL_COLUMNS = ["outcome", "window", "source", "model", "seed", "parameters", "validation_rmse", "chosen"]


@dataclass(frozen=True)
class _Job:
    model: str
    grid: Grid
    seed: int | None
    train: Labelled
    validation: Labelled
    target_features: NDArray[np.float64]


def run() -> None:
    require_passed("income")
    predictions, trials = fit(load_splits(), IncomeSettings.load().models, Compute.load())
    predictions.save()
    write_csv(paths.SELECTION, trials.assign(**synthetic_mark(predictions.synthetic)))


def fit(splits: list[Split], models: Models, workers: Compute | int) -> tuple[Predictions, pd.DataFrame]:
    """The predictions, and a table of every setting that was tried."""
    require_models([*models.names, *models.grids])
    names = dict.fromkeys([BASELINE, *models.names])
    runs = [(name, seed) for name in names for seed in seeds_of(name, models.seeds)]
    jobs = []
    for split in splits:
        if split.plan.targets:
            data = _labelled(split, TRAIN), _labelled(split, VALIDATION), _features(split, TEST)
            jobs += [(split, _Job(name, models.grids.get(name, {}), seed, *data)) for name, seed in runs]
    results = run_jobs(_fit_and_predict, [job for _, job in jobs], "Fitting", workers)

    directions = [
        _direction(split.plan, target)
        for split in splits
        for target in sorted([*split.plan.targets, *split.plan.not_estimable])
    ]
    tables, tried = [], []
    for (split, job), (fitted, trials) in zip(jobs, results, strict=True):
        plan, rows = split.plan, split.rows(TEST)[0]
        numbers = {target: directions.index(_direction(plan, target)) for target in plan.targets}
        predicted, fitted = _within_range(split, fitted)
        rows = rows.assign(direction=rows["area"].map(numbers), model=job.model, seed=job.seed or 0)
        tables.append(rows.assign(predicted=predicted, fitted=fitted))
        for trial in trials:
            parameters = " ".join(f"{name}={value}" for name, value in trial.parameters.items())
            about = (plan.outcome, plan.window, plan.source, job.model, job.seed)
            tried.append((*about, parameters, trial.validation_rmse, trial.chosen))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=COLUMNS)
    predictions = Predictions(directions, table, splits[0].plan.synthetic)
    return predictions, pd.DataFrame(tried, columns=_TRIAL_COLUMNS)


def _fit_and_predict(job: _Job) -> tuple[NDArray[np.float64], list[Trial]]:
    estimator, trials = fit_model(job.model, job.grid, job.seed, job.train, job.validation)
    return estimator.predict(job.target_features), trials


def _within_range(
    split: Split, fitted: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Predictions in the outcome's units and on the scale of the fit. Only the source shows the range."""
    known = split.tracts.loc[split.tracts["area"] == split.plan.source, "observed"]
    low, high = split.plan.declared_range
    ends = predicted_range(known, split.plan.outcome, (low, high))
    if split.plan.scale != "log1p":
        return np.clip(fitted, *ends), np.clip(fitted, *ends)
    # log1p is used only for outcomes of zero or more.
    ends = max(ends[0], 0), ends[1]
    return np.clip(np.expm1(fitted), *ends), np.clip(fitted, *np.log1p(ends))


def _features(split: Split, partition: str) -> NDArray[np.float64]:
    features = split.rows(partition)[1]
    # Ridge with a small penalty and more features than tracts is ill-conditioned in single precision.
    return transform(features, list(features.columns), split.plan.preprocessing).astype(np.float64)


def _labelled(split: Split, partition: str) -> Labelled:
    observed = split.rows(partition)[0]["observed"].to_numpy()
    return Labelled(
        _features(split, partition), np.log1p(observed) if split.plan.scale == "log1p" else observed
    )


def _direction(plan: Plan, target: str) -> Direction:
    reason = plan.not_estimable.get(target)
    return Direction(plan.outcome, plan.window, plan.source, target, plan.primary, plan.scale, reason)
