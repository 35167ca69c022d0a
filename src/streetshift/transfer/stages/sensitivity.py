"""Run one sensitivity, or record why it does not apply."""

from typing import get_args

from streetshift.errors import NotEstimable, UserError
from streetshift.gates.receipt import require_passed
from streetshift.runtime.shards import is_shard
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import Sensitivity, TransferSettings
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.predictions import Outcome, write_run
from streetshift.transfer.runner import run_fits
from streetshift.transfer.sensitivities import plan_sensitivity


def run(name: Sensitivity) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), Dataset.load()
    if name not in get_args(Sensitivity):
        raise UserError(f"There is no sensitivity {name}. Choose from {', '.join(get_args(Sensitivity))}.")
    try:
        fits = plan_sensitivity(settings, compute, dataset, name)
        outcomes = run_fits(fits, dataset, f"Checking {name}", compute)
    except NotEstimable as obstacle:
        print(f"{name}: {obstacle}")
        if is_shard():
            return
        outcomes = [Outcome({"status": str(obstacle)})]
    write_run(f"sensitivity-{name}", outcomes, synthetic=dataset.synthetic)
