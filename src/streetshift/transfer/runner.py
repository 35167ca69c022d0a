"""Running an analysis: fits in parallel, then their predictions and records."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetshift.errors import NotEstimable
from streetshift.runtime.files import atomic
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.shards import is_shard, own_share
from streetshift.settings.columns import Range
from streetshift.settings.compute import Compute
from streetshift.sources.synthetic import synthetic_mark
from streetshift.transfer import layout
from streetshift.transfer.benchmark import Benchmark, Grant
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.fitting import fit_hashes, fit_or_resume
from streetshift.transfer.method import Access, FitData, Labelled, Method
from streetshift.transfer.methods import get_method
from streetshift.transfer.model import TransferModel
from streetshift.transfer.plan import Fit
from streetshift.transfer.predictions import Outcome, read_inputs, tabulate

_BenchmarkKey = tuple[str, str, tuple[str, ...]]


def run_fits(
    fits: Sequence[Fit],
    dataset: Dataset,
    description: str,
    workers: Compute | int,
    *,
    keep_models: bool = False,
) -> list[Outcome]:
    """Predict the target-test rows. With `keep_models`, the fits are all those of one method.

    A kept source-only model also predicts source validation.
    """
    # Fits that share a benchmark run together, so that a worker needs only one in memory at a time.
    ordered = sorted(fits, key=_benchmark_key)
    methods = {fit.method: get_method(fit.method) for fit in fits}
    keeping = atomic(layout.FITS / fits[0].method) if keep_models and not is_shard() else nullcontext()
    with keeping as models, own_share() as share:
        if models:
            models.mkdir()
        fitter = _Fitter(dataset, methods, models, predicts=not is_shard())
        outcomes = run_jobs(fitter, ordered[share], description, workers)
        for outcome in outcomes:
            if outcome.record["status"].startswith("diverged"):
                about = ", ".join(
                    f"{key} {outcome.record[key]}" for key in ("method", "task", "city", "seed")
                )
                print(f"Left out of the results ({about}): {outcome.record['status']}", file=sys.stderr)
    return outcomes


def _benchmark_key(fit: Fit) -> _BenchmarkKey:
    return fit.setting, fit.task, fit.features


def _range_of_fit(ends: Range, data: FitData) -> Range:
    """The source cities suggested the range. A fit whose local labels disprove an end is not held to it."""
    seen = [rows.labels for rows in (data.train, data.validation, data.target) if isinstance(rows, Labelled)]
    labels, (low, high) = np.concatenate(seen), ends
    return (
        None if low is None or (labels < low).any() else low,
        None if high is None or (labels > high).any() else high,
    )


@dataclass
class _Fitter:
    """Each worker reads the prepared rows itself, so that a job is only a few settings."""

    dataset: Dataset
    methods: dict[str, Method]
    # The draft of the method's folder of models, if they are kept.
    models: Path | None
    predicts: bool
    _loaded: tuple[_BenchmarkKey, Benchmark, pd.DataFrame] | None = None

    def __call__(self, fit: Fit) -> Outcome:
        benchmark, rows = self._load(fit)
        labels = {"setting": fit.setting, "task": fit.task, "method": fit.method, "variant": fit.variant}
        record: dict[str, Any] = labels | {"seed": fit.run.seed, "city": fit.city or ""}
        hashes: dict[str, str] = {}
        try:
            encoding, data = self._grant(benchmark, fit)
            hashes = fit_hashes(fit, data)
            fitted = fit_or_resume(fit, data, hashes)
            done = record | {"status": "fitted", "choices": fitted.choices} | hashes
            about, ends = self._about(fit) | done, _range_of_fit(self.dataset.tasks[fit.task].range, data)
            model = TransferModel(fit.method, encoding, fitted.weights, about, ends)
            return self._finish(fit, model, rows, done) if self.predicts else Outcome(done)
        except NotEstimable as obstacle:
            return Outcome(record | {"status": str(obstacle)} | hashes)

    def _load(self, fit: Fit) -> tuple[Benchmark, pd.DataFrame]:
        """The benchmark, and the columns to predict from. Those have no labels, and no fit is shown them."""
        if self._loaded is None or self._loaded[0] != _benchmark_key(fit):
            partitions = ["target_test", "source_val"] if self.models else ["target_test"]
            self._loaded = (
                _benchmark_key(fit),
                Benchmark.load(self.dataset, fit.setting, fit.task, list(fit.features)),
                read_inputs(fit.setting, partitions, [*fit.features, *self.dataset.context]),
            )
        return self._loaded[1:]

    def _grant(self, benchmark: Benchmark, fit: Fit) -> Grant:
        access, seed = self.methods[fit.method].access, fit.run.seed
        if fit.budget is None or fit.city is None:
            return benchmark.grant(access, fit.city, seed, getattr(fit.options, "validation_share", None))
        parent = layout.fit_folder(fit.method, fit.task, None if access is Access.SOURCE else fit.city, seed)
        if not parent.exists():
            raise NotEstimable("unavailable: the parent was not fitted")
        return benchmark.grant_continuation(
            access, fit.city, seed, fit.budget, TransferModel.load(parent).weights
        )

    def _about(self, fit: Fit) -> dict[str, Any]:
        sources = self.dataset.with_role(fit.setting, "source")
        return synthetic_mark(self.dataset.synthetic) | {"source_cities": sources}

    def _finish(self, fit: Fit, model: TransferModel, rows: pd.DataFrame, record: dict[str, Any]) -> Outcome:
        rows = rows if fit.city is None else rows[rows["city"] == fit.city]
        outputs = model.outputs(rows)
        # Finite weights can still overflow, and the likeliest class of a row of NaN is the first.
        if not np.isfinite(outputs).all():
            raise NotEstimable("diverged: some predictions are not finite")
        if self.models:
            folder = layout.fit_folder(fit.method, fit.task, fit.city, fit.run.seed)
            model.save(self.models / folder.relative_to(layout.FITS / fit.method))
        classes = np.array(model.encoding.classes)
        predicted = classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0]
        return Outcome(record, tabulate(rows, predicted, record))
