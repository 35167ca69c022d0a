"""Continue one method's saved models at every label budget."""

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer import layout
from streetshift.transfer.continuation import plan_continuation
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.predictions import write_run
from streetshift.transfer.runner import run_fits


def run(parent: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), Dataset.load()
    if not (layout.FITS / parent).is_dir():
        raise UserError(f"There are no saved {parent} models to continue. Run `dvc repro`.")
    fits = list(plan_continuation(settings, compute, dataset, parent))
    outcomes = run_fits(fits, dataset, f"Continuing {parent}", compute)
    write_run(f"continuation-{parent}", outcomes, synthetic=dataset.synthetic)
