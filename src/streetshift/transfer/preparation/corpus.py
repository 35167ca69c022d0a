"""Every image of the source, with one column a task."""

from dataclasses import dataclass

import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import EVERY_COLUMN, Range
from streetshift.settings.transfer import Composite, Source, Task
from streetshift.sources.descriptors import Descriptors
from streetshift.sources.ranges import predicted_range
from streetshift.sources.roles import SPELLINGS
from streetshift.sources.tables import Table
from streetshift.transfer.dataset import COMPOSITE, storable
from streetshift.transfer.preparation.typology import read_crosswalk, to_typology

_RESERVED = (*SPELLINGS, "partition", "described", "labelled", "sha256", "fate", "reason", COMPOSITE)
_MAX_CLASSES = 100


@dataclass(frozen=True)
class Corpus:
    rows: pd.DataFrame
    # The composite's dimensions, those to reverse negated; no columns if the source lacks one.
    perception: pd.DataFrame
    # Empty unless a task's classes come from the crosswalk.
    crosswalk: pd.DataFrame


def needs_crosswalk(source: Descriptors, column: str) -> bool:
    return column == "typology" and not source.has(column) and source.has("place")


def read_corpus(
    source: Descriptors, settings: Source, tasks: dict[str, Task], composite: Composite
) -> Corpus:
    if reserved := [name for name in tasks if name in _RESERVED]:
        raise UserError(f"params.yaml: transfer.tasks.{reserved[0]} has a reserved name. Rename the task.")
    stored = {
        name: "place" if needs_crosswalk(source, task.column) else task.column for name, task in tasks.items()
    }
    signs = dict.fromkeys(composite.positive, 1) | dict.fromkeys(composite.reversed, -1)
    if not all(source.has(dimension) for dimension in signs):
        signs = {}
    numeric = {stored[name]: task.kind == "regression" for name, task in tasks.items()}
    read = source.rows(numeric | dict.fromkeys(signs, True))

    rows = read[[column for column in (*SPELLINGS, "described", "sha256") if column in read]]
    crosswalk = pd.DataFrame(columns=["name", "typology"])
    for name, task in tasks.items():
        rows[name] = read[stored[name]]
        if stored[name] != task.column:
            crosswalk = read_crosswalk(settings.crosswalk)
            rows[name] = to_typology(rows[name], crosswalk)
        if task.kind == "classification":
            if rows[name].dtype != "category":
                rows[name] = rows[name].astype("str").astype("category")
            if (classes := rows[name].nunique()) > _MAX_CLASSES:
                raise UserError(
                    f"The target {task.column!r} has {classes:,} classes; the limit is {_MAX_CLASSES}."
                )
        if len(values := rows[name].dropna()) > 1 and (values == values.iloc[0]).all():
            raise UserError(
                f"{source.path}, column {task.column!r}: every row with a value has {values.iloc[0]}, so "
                "there is nothing to predict. Choose another target."
            )
    rows["labelled"] = rows[list(tasks)].notna().any(axis=1)
    perception = {name: read[name] if sign > 0 else -read[name] for name, sign in signs.items()}
    return Corpus(rows, pd.DataFrame(perception, rows.index, copy=False), crosswalk)


def task_range(labels: pd.Series, task: Task, settings: Source) -> Range:
    """As declared for the task's column. A range for every column can only narrow what `labels` suggest."""
    declared = Table(settings.path, pd.DataFrame(), reading=settings).range_of(task.column)
    low, high = predicted_range(labels, task.column, declared)
    if declared == settings.ranges.get(EVERY_COLUMN):
        least, most = predicted_range(labels, task.column)
        low, high = max(low, least), min(high, most)
    return storable((low, high))


def perception_composite(perception: pd.DataFrame, is_training: pd.Series) -> pd.Series:
    """The mean of the dimensions, each standardised on the training rows; missing if any is."""
    training = perception[is_training]
    return ((perception - training.mean()) / training.std(ddof=0)).mean(axis=1, skipna=False)
