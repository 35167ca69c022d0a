"""Income projects that run in the test's own process."""

import shutil
from importlib import import_module
from pathlib import Path

from streetshift.income.stages.prepare import make_split
from streetshift.project.params import assign, write_params
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS, read_params

SOURCE, TARGET = "Synthetic 01", "Synthetic 02"
_DEFAULTS = {k: v for k, v in read_params(TEMPLATE / PARAMS).items() if k in ("studies", "compute", "income")}
SMALL = {
    "compute.workers": 1,
    "income.outcomes": ["V06004"],
    "income.windows": ["2020-2022"],
    "income.demo.tracts_a_side": 11,
    "income.demo.images_per_tract": 20,
    "income.partition.column_m": 700,
    "income.models.seeds": [42, 2025],
    "income.models.grids.random_forest": {"n_estimators": [10], "min_samples_leaf": [2, 10]},
}


def make_project(folder, values):
    shutil.copytree(TEMPLATE / "expectations", folder / "expectations")
    write_params(folder / PARAMS, _DEFAULTS)
    set_params(values, folder)
    return folder


def set_params(values, folder=Path()):
    params = read_params(folder / PARAMS)
    assign(params, values)
    write_params(folder / PARAMS, params)


def run(*stages):
    for stage in stages:
        import_module(f"streetshift.income.stages.{stage}").run()


def split_of(joined, settings, source=SOURCE, window="2020-2022", **rules):
    return make_split(
        joined,
        outcome=settings.outcomes[0],
        window=window,
        source=source,
        primary=True,
        scale="log1p",
        counts=list(joined.features),
        rules=settings.partition.model_copy(update=rules),
    )
