"""Fitting: the fits that an analysis consists of, run in parallel and resumed from the work folder."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import NotEstimable
from streetshift.runtime.environment import library_versions
from streetshift.runtime.files import WORK, atomic
from streetshift.runtime.hashing import digest
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.methods import MethodCode, code_sha256, listing_with
from streetshift.runtime.process import importing
from streetshift.runtime.progress import log
from streetshift.runtime.resume import remembered
from streetshift.runtime.shards import is_shard, own_share
from streetshift.runtime.store import Arrays
from streetshift.settings.base import Section
from streetshift.settings.columns import Range
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.benchmark import Benchmark, Grant
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.methods.base import (
    Access,
    FitData,
    Fitted,
    Labelled,
    NoOptions,
    Run,
    checked_fit,
    method_of,
)
from streetshift.transfer.results.predictions import Outcome, read_inputs, tabulate

_BenchmarkKey = tuple[str, str, tuple[str, ...]]
_PYTORCH_IMPORT = re.compile(r"^\s*(from |import ([\w. ]+, *)*)torch\b", re.MULTILINE)


@dataclass(frozen=True)
class Fit:
    setting: str
    task: str
    features: tuple[str, ...]
    code: MethodCode
    options: Section
    run: Run
    # None for a source-only fit, which is made once and scored on every target.
    city: str | None
    # What sets this fit apart within its analysis, such as a coefficient.
    variant: str = ""
    # Set for a continuation of the saved fit of `method`.
    budget: int | None = None

    @property
    def method(self) -> str:
        return self.code.name


@dataclass(frozen=True)
class FitOutcome(Outcome):
    model: TransferModel | None = None


def plan_method(
    settings: TransferSettings,
    compute: Compute,
    dataset: TableDataset,
    name: str,
    setting: str = PRIMARY,
    *,
    tasks: Iterable[str] | None = None,
    seeds: Iterable[int] | None = None,
    cities: Iterable[str] | None = None,
) -> Iterator[Fit]:
    """One method's fits; by default for every task, seed and target city."""
    with importing():
        method = method_of(code := REGISTRY.find(name))
    options = method.options.parse(settings.options.get(name, {}), f"transfer.options.{name}")
    targets = list(dataset.with_role(setting, "target") if cities is None else cities)
    chosen_seeds = list(settings.seeds if seeds is None else seeds)
    for task in settings.tasks if tasks is None else tasks:
        for seed in chosen_seeds if method.seeded else chosen_seeds[:1]:
            run = Run(seed, settings.network, settings.training, compute.device, compute.precision)
            for city in [None] if method.access is Access.SOURCE else targets:
                yield Fit(setting, task, tuple(dataset.tasks[task].features), code, options, run, city)


def run_fits(
    fits: Sequence[Fit], dataset: TableDataset, description: str, workers: Compute | int
) -> list[FitOutcome]:
    """Predict the target-test rows."""
    return _run(fits, _Fitter(dataset, gives_models=False), description, workers)


def fit_models(
    fits: Sequence[Fit], dataset: TableDataset, description: str, workers: Compute | int
) -> list[FitOutcome]:
    """Like `run_fits`, but with each model. A source-only one also predicts source validation."""
    return _run(fits, _Fitter(dataset, gives_models=True), description, workers)


def save_models(method: str, results: Iterable[FitOutcome]) -> None:
    with atomic(paths.FITS / method) as draft:
        draft.mkdir()
        for model in (result.model for result in results if result.model):
            task, city, seed = (model.about[key] for key in ("task", "city", "seed"))
            folder = paths.fit_folder(method, task, city or None, seed)
            model.save(draft / folder.relative_to(paths.FITS / method))


def _run(
    fits: Sequence[Fit], fitter: "_Fitter", description: str, workers: Compute | int
) -> list[FitOutcome]:
    # Fits that share a benchmark run together, so that a worker needs only one in memory at a time.
    ordered = sorted(fits, key=_benchmark_key)
    with own_share() as share:
        results = run_jobs(fitter, ordered[share], description, workers)
        for record in (result.record for result in results):
            if record["status"].startswith("diverged"):
                about = ", ".join(f"{key} {record[key]}" for key in ("method", "task", "city", "seed"))
                log.warning(f"Left out of the results ({about}): {record['status']}")
    return results


def _benchmark_key(fit: Fit) -> _BenchmarkKey:
    return fit.setting, fit.task, fit.features


@dataclass
class _Fitter:
    """Each worker reads the prepared rows itself, so that a job is only a few settings."""

    dataset: TableDataset
    gives_models: bool
    # A shard only fills the work folder.
    predicts: bool = field(default_factory=lambda: not is_shard())
    _loaded: tuple[_BenchmarkKey, Benchmark, pd.DataFrame] | None = None

    def __call__(self, fit: Fit) -> FitOutcome:
        benchmark, rows = self._load(fit)
        labels = {"setting": fit.setting, "task": fit.task, "method": fit.method, "variant": fit.variant}
        record: dict[str, Any] = labels | {"seed": fit.run.seed, "city": fit.city or ""}
        record["access"] = method_of(fit.code).access.name.lower()
        hashes: dict[str, str] = {}
        try:
            encoding, data = _grant(benchmark, fit)
            hashes = fit_hashes(fit, data)
            fitted = fit_or_resume(fit, data, hashes)
            done = record | {"status": "fitted", "choices": fitted.choices} | hashes
            if not self.predicts:
                return FitOutcome(done)
            about, ends = self._about(fit) | done, _range_of_fit(self.dataset.tasks[fit.task].range, data)
            model = TransferModel(fit.code, encoding, fitted.weights, about, ends)
            rows = rows if fit.city is None else rows[rows["city"] == fit.city]
            predictions = tabulate(rows, _predicted(model, rows), done)
            return FitOutcome(done, predictions, model if self.gives_models else None)
        except NotEstimable as obstacle:
            return FitOutcome(record | {"status": str(obstacle)} | hashes)

    def _load(self, fit: Fit) -> tuple[Benchmark, pd.DataFrame]:
        """The benchmark, and the columns to predict from. Those have no labels, and no fit is shown them."""
        if self._loaded is None or self._loaded[0] != _benchmark_key(fit):
            partitions = ["target_test", "source_val"] if self.gives_models else ["target_test"]
            self._loaded = (
                _benchmark_key(fit),
                Benchmark.load(self.dataset, fit.setting, fit.task, list(fit.features)),
                read_inputs(fit.setting, partitions, [*fit.features, *self.dataset.context]),
            )
        return self._loaded[1:]

    def _about(self, fit: Fit) -> dict[str, Any]:
        sources = self.dataset.with_role(fit.setting, "source")
        return synthetic_mark(self.dataset.synthetic) | {"source_cities": sources}


def _grant(benchmark: Benchmark, fit: Fit) -> Grant:
    access, seed = method_of(fit.code).access, fit.run.seed
    if fit.budget is None or fit.city is None:
        return benchmark.grant(access, fit.city, seed, getattr(fit.options, "validation_share", None))
    parent = paths.fit_folder(fit.method, fit.task, None if access is Access.SOURCE else fit.city, seed)
    if not parent.exists():
        raise NotEstimable("unavailable: the parent was not fitted")
    return benchmark.grant_continuation(
        access, fit.city, seed, fit.budget, TransferModel.load(parent, [fit.code]).weights
    )


def _range_of_fit(ends: Range, data: FitData) -> Range:
    """The source cities suggested the range. A fit whose local labels disprove an end is not held to it."""
    seen = [rows.labels for rows in (data.train, data.validation, data.target) if isinstance(rows, Labelled)]
    labels, (low, high) = np.concatenate(seen), ends
    return (
        None if low is None or (labels < low).any() else low,
        None if high is None or (labels > high).any() else high,
    )


def _predicted(model: TransferModel, rows: pd.DataFrame) -> NDArray[Any]:
    outputs = model.outputs(rows)
    # Finite weights can still overflow, and the likeliest class of a row of NaN is the first.
    if not np.isfinite(outputs).all():
        raise NotEstimable("diverged: some predictions are not finite")
    classes = np.array(model.encoding.classes)
    return np.asarray(classes[outputs.argmax(axis=1)] if len(classes) else outputs[:, 0])


def fit_hashes(fit: Fit, data: FitData) -> dict[str, str]:
    learner, options = _learner(fit)
    parts = [rows and vars(rows) for rows in (data.train, data.validation, data.target)]
    return {
        "inputs_sha256": digest(data.classes, parts, data.parent),
        "settings_sha256": digest(options, _as_it_runs_here(fit.run, learner)),
        "code_sha256": code_sha256(learner),
    }


def fit_or_resume(fit: Fit, data: FitData, hashes: dict[str, str]) -> Fitted:
    folder = WORK / "transfer" / digest(hashes, _library_versions())[:32]
    outcome, weights = remembered(folder, lambda: _fit(fit, data))
    if "obstacle" in outcome:
        raise NotEstimable(outcome["obstacle"])
    return Fitted(weights, outcome["choices"])


def _fit(fit: Fit, data: FitData) -> tuple[dict[str, Any], Arrays]:
    """A fit that diverged would do so again, so that outcome is kept like any other."""
    learner, options = _learner(fit)
    try:
        fitted = checked_fit(learner, data, options, fit.run)
    except NotEstimable as obstacle:
        return {"obstacle": str(obstacle)}, {}
    return {"choices": fitted.choices}, fitted.weights


def _learner(fit: Fit) -> tuple[MethodCode, Section]:
    """A continuation is plain training from the parent's weights, whatever objective made them."""
    return (fit.code, fit.options) if fit.budget is None else (REGISTRY.find("direct"), NoOptions())


def _as_it_runs_here(run: Run, learner: MethodCode) -> dict[str, Any]:
    """`auto` means one thing on this machine, and another on the next that the work folder is moved to."""
    settings = asdict(run)
    device, precision = settings.pop("device"), settings.pop("precision")
    if _imports_pytorch(learner):
        from streetshift.runtime.device import arithmetic

        return settings | {"arithmetic": arithmetic(device, precision)}
    # The rest of ours ignore both settings. A user's may hand them to another library.
    return (
        settings if learner.source is None else settings | {"arithmetic": [device.split(":")[0], precision]}
    )


@cache
def _imports_pytorch(learner: MethodCode) -> bool:
    """Read from the code, since what a process has imported depends on the fits that it ran before."""
    return "runtime/device.py" in listing_with([learner]) or bool(
        _PYTORCH_IMPORT.search(learner.source or "")
    )


@cache
def _library_versions() -> dict[str, str]:
    return library_versions(("numpy", "scikit-learn", "torch", "xgboost", "xgboost-cpu"))
