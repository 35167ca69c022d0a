"""Stage: the fits behind the paper's ablations (Table 2), sensitivity grid (Figure 6) and city orders."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product

from streetshift.errors import UserError
from streetshift.gates.receipt import require_passed
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.fitting import StreamFit, StreamResults, city_order, run_fits
from streetshift.lifelong.methods.base import Recipe, recipe_for
from streetshift.lifelong.methods.hvsp_ll import HvspOptions
from streetshift.lifelong.paths import PREDICTIONS, TIMINGS
from streetshift.lifelong.results.predictions import DEFAULT_VARIANT, MAIN
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.runtime.hashing import derive_seed
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import ExperimentOptions, LifelongSettings

Experiment = Callable[[Recipe[HvspOptions], Sequence[str], ExperimentOptions], list[StreamFit]]

_GRID_AXES = ("equity_weight", "retention_weight", "spread_weight")


def run(name: str) -> None:
    require_passed("lifelong")
    fitted = fit_experiment(name, PhotoDataset.load(), LifelongSettings.load(), Compute.load())
    write_csv(TIMINGS / f"{name}.csv", fitted.timings)
    write_parquet(PREDICTIONS / f"{name}.parquet", fitted.predictions)


def fit_experiment(
    name: str, dataset: PhotoDataset, settings: LifelongSettings, compute: Compute
) -> StreamResults:
    experiments: dict[str, Experiment] = {
        "ablations": ablations,
        "sensitivity": sensitivity,
        "orders": orders,
    }
    if name not in experiments:
        raise UserError(f"{name} is not an experiment. Choose from: {', '.join(experiments)}.")
    order = city_order(dataset, settings.stream)
    fits = experiments[name](recipe_for("hvsp_ll", settings), order, settings.experiment)
    return run_fits(name, fits, dataset, compute)


def ablations(
    recipe: Recipe[HvspOptions], order: Sequence[str], options: ExperimentOptions
) -> list[StreamFit]:
    anchors = recipe.options.anchors.model_dump()
    variants: dict[str, Mapping[str, object]] = {
        DEFAULT_VARIANT: {},
        **{f"without_{tier}": {"anchors": anchors | {tier: 0}} for tier in reversed(anchors)},
        "without_coverage_buffer": {"selection": "reservoir"},
        "without_equity_penalty": {"equity_weight": 0},
        "without_retention": {"retention_weight": 0},
        "frozen_anchors": {"anchor_learning_rate": 0},
    }
    return _variant_fits(recipe, variants, order, options.ablations.seeds)


def sensitivity(
    recipe: Recipe[HvspOptions], order: Sequence[str], options: ExperimentOptions
) -> list[StreamFit]:
    """A grid over both lambdas at the set beta, and a line over beta at the set lambdas."""
    grid, base = options.sensitivity, recipe.options
    points = [
        (base.equity_weight, base.retention_weight, base.spread_weight),
        *product(grid.equity_weights, grid.retention_weights, [base.spread_weight]),
        *product([base.equity_weight], [base.retention_weight], grid.spread_weights),
    ]
    changes = [dict(zip(_GRID_AXES, point, strict=True)) for point in points]
    variants = {" ".join(f"{axis}={value:g}" for axis, value in change.items()): change for change in changes}
    return _variant_fits(recipe, variants, order, grid.seeds)


def orders(recipe: Recipe[HvspOptions], order: Sequence[str], options: ExperimentOptions) -> list[StreamFit]:
    """The set order and distinct shuffles of it, as far as there are any."""
    shuffler = random.Random(derive_seed("orders"))
    found = [list(order)]
    while len(found) < min(options.orders.shuffles + 1, math.factorial(len(order))):
        if (shuffled := shuffler.sample(order, len(order))) not in found:
            found.append(shuffled)
    seeds = range(options.orders.seeds)
    return [StreamFit(recipe, seed, {MAIN: cities}, " > ".join(cities)) for seed in seeds for cities in found]


def _variant_fits(
    recipe: Recipe[HvspOptions],
    variants: Mapping[str, Mapping[str, object]],
    order: Sequence[str],
    seeds: int,
) -> list[StreamFit]:
    fits = []
    for variant, changes in variants.items():
        options = HvspOptions.parse({**recipe.options.model_dump(), **changes}, "lifelong.method.hvsp_ll")
        fits += [
            StreamFit(replace(recipe, options=options), seed, {MAIN: order}, variant) for seed in range(seeds)
        ]
    return fits
