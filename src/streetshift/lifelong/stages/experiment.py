"""Run one experiment on HVSP-LL: its ablations, its sensitivity grid, or shuffled city orders."""

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.experiments import EXPERIMENTS
from streetshift.lifelong.fitting import city_order, run_fits
from streetshift.lifelong.methods.registry import recipe_for
from streetshift.lifelong.paths import PREDICTIONS
from streetshift.runtime.files import write_parquet
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings


def run(name: str) -> None:
    require_passed("lifelong")
    if name not in EXPERIMENTS:
        raise UserError(f"{name} is not an experiment. Choose from: {', '.join(EXPERIMENTS)}.")
    settings, dataset = LifelongSettings.load(), Dataset.load()
    order = city_order(dataset, settings.stream)
    fits = EXPERIMENTS[name](recipe_for("hvsp_ll", settings), order, settings.experiment)
    write_parquet(PREDICTIONS / f"{name}.parquet", run_fits(name, fits, dataset, Compute.load()))
