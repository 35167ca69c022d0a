"""Fit one method in the primary setting, and keep its models."""

from streetshift.gates.receipt import require_passed
from streetshift.runtime.jobs import starting_workers
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import FitOutcome, fit_models, plan_method, save_models
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.results.predictions import write_predictions, write_run


def run(method: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), TableDataset.load()
    results = fit(settings, compute, dataset, method)
    save_models(method, results)
    write_run(f"primary-{method}", results, synthetic=dataset.synthetic)
    # Empty, and so unchanging, for a method that belongs to one target: it never reruns the selection.
    write_predictions(paths.CANDIDATES / f"{method}.parquet", results, "source_val")


def fit(settings: TransferSettings, compute: Compute, dataset: TableDataset, method: str) -> list[FitOutcome]:
    # How many fits there are is known only once the method is imported. Most methods have at least these.
    expected = len(settings.tasks) * len(settings.seeds)
    with starting_workers(compute, expected, [__name__, *REGISTRY.find(method).modules]):
        fits = list(plan_method(settings, compute, dataset, method))
    return fit_models(fits, dataset, f"Fitting {method}", compute)
