"""Fit in each area and predict the others."""

from streetshift.gates.receipt import require_passed
from streetshift.income.fitting import fit_splits
from streetshift.income.outputs import METRICS, write_results
from streetshift.income.splits import load_splits
from streetshift.settings.compute import Compute
from streetshift.settings.income import IncomeSettings


def run() -> None:
    require_passed("income")
    predictions, trials = fit_splits(load_splits(), IncomeSettings.load().models, Compute.load())
    predictions.save()
    write_results(METRICS / "selection.csv", trials, synthetic=predictions.synthetic)
