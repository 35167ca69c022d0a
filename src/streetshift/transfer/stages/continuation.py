"""Limited-label continuation and its zero-label control (protocol section 5)."""

from collections.abc import Sequence
from dataclasses import replace

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer import paths
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import plan_method, run_fits
from streetshift.transfer.methods import REGISTRY, network
from streetshift.transfer.methods.base import Access, method_of
from streetshift.transfer.results.predictions import Outcome, write_run


def run(parent: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), TableDataset.load()
    write_run(f"continuation-{parent}", fit(settings, compute, dataset, parent), synthetic=dataset.synthetic)


def fit(
    settings: TransferSettings, compute: Compute, dataset: TableDataset, parent: str
) -> Sequence[Outcome]:
    """Continue each saved model of the method `parent`, in every target city and at every budget."""
    method = method_of(REGISTRY.find(parent))
    if method.predict is not network.predict or method.access is Access.LOCAL:
        raise UserError(
            f"params.yaml: transfer.continuation.parents: {parent} is not a source-trained network."
        )
    if not (paths.FITS / parent).is_dir():
        raise UserError(f"There are no saved {parent} models to continue. Run `dvc repro`.")
    schedule = settings.continuation.training
    fits = [
        replace(
            saved, run=replace(saved.run, schedule=schedule), city=city, variant=str(budget), budget=budget
        )
        for saved in plan_method(settings, compute, dataset, parent)
        for city in ([saved.city] if saved.city else dataset.with_role(PRIMARY, "target"))
        for budget in (0, *settings.continuation.budgets)
    ]
    return run_fits(fits, dataset, f"Continuing {parent}", compute)
