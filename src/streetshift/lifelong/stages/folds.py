"""Compare the analytic learner and its ingredients with the probe, on repeated spatial folds."""

from streetshift.gates.receipt import require_passed
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.folds import compare, contenders
from streetshift.lifelong.methods.registry import recipe_for
from streetshift.lifelong.paths import METRICS
from streetshift.runtime.files import write_csv
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings
from streetshift.sources.synthetic import synthetic_mark


def run() -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), Dataset.load()
    recipes = contenders(recipe_for("probe", settings), recipe_for("analytic", settings))
    table = compare(recipes, dataset, settings.folds, Compute.load()).assign(
        **synthetic_mark(dataset.synthetic)
    )
    write_csv(METRICS / "folds.csv", table)
    print(table.round(3).to_string(index=False))
