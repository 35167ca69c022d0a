"""Refit methods in one further spatial setting."""

from collections.abc import Sequence
from itertools import chain

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitting import plan_method, run_fits
from streetshift.transfer.results.predictions import Outcome, write_run


def run(setting: str) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), TableDataset.load()
    write_run(f"spatial-{setting}", fit(settings, compute, dataset, setting), synthetic=dataset.synthetic)


def fit(
    settings: TransferSettings, compute: Compute, dataset: TableDataset, setting: str
) -> Sequence[Outcome]:
    if setting not in dataset.cities:
        raise UserError(f"The setting {setting} was not prepared. List it in transfer.partition.further.")
    plans = (plan_method(settings, compute, dataset, name, setting) for name in settings.further_methods)
    return run_fits(list(chain.from_iterable(plans)), dataset, f"Fitting in {setting}", compute)
