"""Limited-label continuation and its zero-label control (protocol section 5)."""

from collections.abc import Iterator
from dataclasses import replace

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.dataset import Dataset
from streetshift.transfer.fitting import Fit, plan_method, run_fits
from streetshift.transfer.methods import REGISTRY, network
from streetshift.transfer.methods.base import Access, method_of
from streetshift.transfer.results.predictions import write_run


def plan_continuation(
    settings: TransferSettings, compute: Compute, dataset: Dataset, parent: str
) -> Iterator[Fit]:
    method = method_of(REGISTRY.find(parent))
    if method.predict is not network.predict or method.access is Access.LOCAL:
        raise UserError(
            f"params.yaml: transfer.continuation.parents: {parent} is not a source-trained network."
        )
    for fit in plan_method(settings, compute, dataset, parent):
        run = replace(fit.run, schedule=settings.continuation.training)
        for city in [fit.city] if fit.city else dataset.with_role(PRIMARY, "target"):
            for budget in (0, *settings.continuation.budgets):
                yield replace(fit, run=run, city=city, variant=str(budget), budget=budget)


def run(parent: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), Dataset.load()
    if not (paths.FITS / parent).is_dir():
        raise UserError(f"There are no saved {parent} models to continue. Run `dvc repro`.")
    fits = list(plan_continuation(settings, compute, dataset, parent))
    outcomes = run_fits(fits, dataset, f"Continuing {parent}", compute)
    write_run(f"continuation-{parent}", outcomes, synthetic=dataset.synthetic)
