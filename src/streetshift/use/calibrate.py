"""Adapting a transfer model to one city, with a few local labels or with none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetshift.errors import NotEstimable, UserError
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS
from streetshift.settings.columns import Range, Reading
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import Architecture, Schedule, TransferSettings
from streetshift.spatial.sphere import block_numbers
from streetshift.tables.names import normal_name
from streetshift.tables.ranges import Scale, other_scale, outcome_range, require_scale, rescaled
from streetshift.tables.table import Table
from streetshift.transfer.calibration import BLOCK_M, FEWEST_LABELS, Gain, correct_with_labels
from streetshift.transfer.data.benchmark import Benchmark
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import METHODS, REGISTRY
from streetshift.transfer.methods.base import Access, Run, checked_fit, method_of
from streetshift.transfer.model import DeployedTransfer, with_intervals
from streetshift.use.display import as_html
from streetshift.use.predict import read_descriptors, with_declared_range
from streetshift.use.rows import AUTOMATIC, Sources, as_source, open_table

# In widths of the range of the training labels. Another city's values are not this far outside it.
_FARTHEST_LABEL = 10


@dataclass(frozen=True)
class Calibration:
    summary: str
    # None without labels, when no gain can be measured.
    gain: Gain | None = None

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return as_html("Calibration", [self.summary])


def calibrate(
    table: Sources,
    deployed: DeployedTransfer,
    *,
    target: str | None = None,
    method: str | None = None,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
    scale: Scale | None = None,
    compute: Compute = AUTOMATIC,
) -> tuple[DeployedTransfer, Calibration]:
    """`method` adapts without labels; otherwise `target` holds them, on the model's scale or on `scale`."""
    reading = Reading.of(columns, ranges)
    if method and target:
        raise UserError("--method uses no labels, so give either it or --target.")
    if method:
        deployed, result = _adapt(deployed, open_table(table, reading=reading), method, compute)
    else:
        column = target or deployed.facts["column"]
        source, scenes = as_source(table), deployed.facts["scenes"]
        if scenes and not target and isinstance(source, Path) and source.is_dir():
            cells = open_table(source, ["place"], reading).cells
            source = cells.assign(**{column: cells["place"].astype("str").map(scenes)})
        deployed, result = _correct(deployed, open_table(source, [column], reading), column, scale)
    return replace(deployed, facts=deployed.facts | {"calibration": result.summary}), result


def _correct(
    deployed: DeployedTransfer, table: Table, target: str, scale: Scale | None
) -> tuple[DeployedTransfer, Calibration]:
    fix = "Name the labels with --target, or adapt without labels, such as with --method dann."
    column, classes = table.require(target, fix=fix), deployed.model.encoding.classes
    if classes:
        given = table.classes(column)
        respelt = given.map(
            {
                name: c
                for name in given.dropna().unique()
                for c in classes
                if normal_name(c) == normal_name(name)
            }
        )
        labels = given.where(given.isin(classes), respelt)
        table.refuse(
            column, given.notna() & labels.isna(), f"is not one of the model's classes: {', '.join(classes)}."
        )
    else:
        deployed, labels = _numbers(deployed, table, column, scale)
    if labels.count() > 1 and labels.nunique() == 1:
        raise UserError(f"{table.path}: every label in {column!r} is the same. Leave unlabelled rows empty.")
    rows = read_descriptors(table, deployed).rows.assign(**{deployed.task: labels})
    rows = rows[labels.notna()].sort_values("image_id")
    calibrated, gain = correct_with_labels(deployed, rows, block_numbers(rows, BLOCK_M))
    summary = (
        f"On {len(rows)} local labels, held out by area, a correction takes the "
        f"{'balanced error rate' if classes else 'mean absolute error'} from {gain.before:.4g} "
        f"to {gain.after:.4g} (95% interval of the reduction: {gain.reduction['low']:.3g} to "
        f"{gain.reduction['high']:.3g}). The correction is {'kept' if gain.kept else 'not kept'}, "
        "and the intervals now come from these labels."
    )
    return calibrated, Calibration(summary, gain)


def _numbers(
    deployed: DeployedTransfer, table: Table, column: str, scale: Scale | None
) -> tuple[DeployedTransfer, pd.Series]:
    """The labels on the model's scale, and the model with any range that the user gave for them."""
    trained, labels = deployed.source[deployed.task], table.measures(column)
    if scale:
        wanted = deployed.range if math.isfinite(deployed.range[1]) else outcome_range(trained)
        return deployed, pd.Series(rescaled(labels, scale, wanted), index=labels.index)
    given = outcome_range(trained, table.range_of(column))
    # A declared range corrects the one inferred from the training labels, unless it is another scale's.
    if trained.between(*given).all() and not other_scale(trained, given, labels):
        deployed = with_declared_range(deployed, table, column)
    require_scale(labels, deployed.range, trained, f"The labels in {table.path}", "the model's")
    reach = _FARTHEST_LABEL * (trained.max() - trained.min())
    low, high = max(deployed.range[0], trained.min() - reach), min(deployed.range[1], trained.max() + reach)
    cause = f"lies outside the model's range, {low:g} to {high:g}. Correct it, or give the outcome's --range."
    table.refuse(column, (labels < low) | (labels > high), cause)
    return deployed, labels


def _adapt(
    deployed: DeployedTransfer, table: Table, name: str, compute: Compute
) -> tuple[DeployedTransfer, Calibration]:
    # Only our own methods: a user's would be looked for in the working folder.
    method = method_of(REGISTRY.find(name)) if name in METHODS else None
    if method is None or method.access not in (Access.POOL, Access.POOL_AND_CONTEXT):
        raise UserError(
            f"{name} is not one of streetshift's methods that adapt to a city. "
            "Use dann, moment_alignment, conditional_adapter or coral."
        )
    study = deployed.facts["study"]
    context = study["context"] if method.access is Access.POOL_AND_CONTEXT else []
    pool = read_descriptors(table, deployed, tuple(context)).rows.sort_values("image_id")
    if len(pool) < FEWEST_LABELS:
        raise UserError(f"Adapting to a city needs {FEWEST_LABELS} rows; {table.path} has {len(pool)}.")
    rows = pd.concat(
        [deployed.source, pool.assign(city="local", partition="target_adapt")], ignore_index=True
    )
    benchmark = Benchmark(
        rows, deployed.task, deployed.model.encoding.features, context, study["preprocessing"]
    )
    network, schedule = Architecture(**study["network"]), Schedule(**study["training"])
    run = Run(study["seed"], network, schedule, compute.device, compute.precision)
    options = study.get("options", {}).get(name) or TransferSettings.load(TEMPLATE / PARAMS).options[name]
    try:
        encoding, data = benchmark.grant(method.access, "local", run.seed)
        fitted = checked_fit(
            REGISTRY.find(name), data, method.options.parse(options, f"transfer.options.{name}"), run
        )
    except NotEstimable as obstacle:
        raise UserError(f"{name} could not be fitted: {obstacle}.") from obstacle
    model = TransferModel(
        REGISTRY.find(name), encoding, fitted.weights, {"task": deployed.task, "choices": fitted.choices}
    )
    summary = (
        f"Refitted by {name} on the source cities and {len(pool):,} unlabelled local rows. Without labels, "
        "nothing shows whether this is better here, and the intervals still come from the source cities."
    )
    return with_intervals(model, deployed.source, deployed.facts), Calibration(summary)
