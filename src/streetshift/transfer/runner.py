"""Running an analysis: fits in parallel, then their predictions and records."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.errors import NotEstimable
from streetshift.runtime.files import WORK
from streetshift.runtime.jobs import run_jobs
from streetshift.sources.synthetic import synthetic_mark
from streetshift.transfer import layout
from streetshift.transfer.benchmark import Benchmark, Grant
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.fitting import fit_hashes, fit_or_resume
from streetshift.transfer.method import Access
from streetshift.transfer.methods import get_method
from streetshift.transfer.model import TransferModel
from streetshift.transfer.plan import Fit
from streetshift.transfer.predictions import Outcome, read_inputs, tabulate


@dataclass(frozen=True)
class _Job:
    fit: Fit
    # Or why there is nothing to fit on.
    granted: Grant | str
    # Columns to predict from, without labels. They are used only after the fit has returned.
    rows: pd.DataFrame
    about: dict[str, Any]
    # Workers outlive a change of directory, so paths reach them absolute.
    work: Path
    save_to: Path | None


def run_fits(
    fits: Sequence[Fit], dataset: Dataset, description: str, workers: int, *, keep_models: bool = False
) -> list[Outcome]:
    """Predict the target-test rows; a kept source-only model also predicts source validation."""
    # Fits that share a benchmark run together, so that only one is in memory at a time.
    ordered = sorted(fits, key=_benchmark_key)
    jobs = _jobs(ordered, dataset, keep_models)
    outcomes = run_jobs(_run_job, jobs, description, workers, total=len(ordered))
    for outcome in outcomes:
        if outcome.record["status"].startswith("diverged"):
            about = ", ".join(f"{key} {outcome.record[key]}" for key in ("method", "task", "city", "seed"))
            print(f"Left out of the results ({about}): {outcome.record['status']}", file=sys.stderr)
    return outcomes


def _benchmark_key(fit: Fit) -> tuple[str, str, tuple[str, ...]]:
    return fit.setting, fit.task, fit.features


def _jobs(fits: Sequence[Fit], dataset: Dataset, keep_models: bool) -> Iterator[_Job]:
    for (setting, task, features), group in groupby(fits, key=_benchmark_key):
        benchmark = Benchmark.load(dataset, setting, task, list(features))
        partitions = ["target_test", "source_val"] if keep_models else ["target_test"]
        rows = read_inputs(setting, partitions, [*features, *dataset.context])
        for fit in group:
            try:
                granted: Grant | str = _grant(benchmark, fit)
            except NotEstimable as obstacle:
                granted = str(obstacle)
            about = synthetic_mark(dataset.synthetic) | {
                "source_cities": dataset.with_role(setting, "source")
            }
            folder = layout.fit_folder(fit.method, task, fit.city, fit.run.seed).resolve()
            scored = rows if fit.city is None else rows[rows["city"] == fit.city]
            yield _Job(fit, granted, scored, about, WORK.resolve(), folder if keep_models else None)


def _grant(benchmark: Benchmark, fit: Fit) -> Grant:
    access, seed = get_method(fit.method).access, fit.run.seed
    if fit.budget is None or fit.city is None:
        return benchmark.grant(access, fit.city, seed, getattr(fit.options, "validation_share", None))
    parent = layout.fit_folder(fit.method, fit.task, None if access is Access.SOURCE else fit.city, seed)
    if not parent.exists():
        raise NotEstimable("unavailable: the parent was not fitted")
    return benchmark.grant_continuation(
        access, fit.city, seed, fit.budget, TransferModel.load(parent).weights
    )


def _run_job(job: _Job) -> Outcome:
    fit = job.fit
    labels = {"setting": fit.setting, "task": fit.task, "method": fit.method, "variant": fit.variant}
    record: dict[str, Any] = labels | {"seed": fit.run.seed, "city": fit.city or ""}
    if isinstance(job.granted, str):
        return Outcome(record | {"status": job.granted})
    encoding, data = job.granted
    hashes = fit_hashes(fit, data)
    try:
        fitted = fit_or_resume(fit, data, hashes, job.work)
    except NotEstimable as obstacle:
        return Outcome(record | {"status": str(obstacle)} | hashes)
    record |= {"status": "fitted", "choices": fitted.choices} | hashes
    model = TransferModel(fit.method, encoding, fitted.weights, job.about | record)
    if job.save_to:
        model.save(job.save_to)
    return Outcome(record, tabulate(job.rows, model.predict(job.rows), record))
