"""Refit methods in one further spatial setting."""

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer.data.dataset import Dataset
from streetshift.transfer.fitting import plan_method, run_fits
from streetshift.transfer.results.predictions import write_run


def run(setting: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), Dataset.load()
    if setting not in dataset.cities:
        raise UserError(f"The setting {setting} was not prepared. List it in transfer.partition.further.")
    fits = [
        fit
        for name in settings.further_methods
        for fit in plan_method(settings, compute, dataset, name, setting)
    ]
    outcomes = run_fits(fits, dataset, f"Fitting in {setting}", compute)
    write_run(f"spatial-{setting}", outcomes, synthetic=dataset.synthetic)
