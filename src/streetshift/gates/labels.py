"""Which images have a label, judged on the source's own cells: no table is joined and no gap filled."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.sources.assembly import LabelCells, wanted_rows
from streetshift.sources.ids import IdIndex
from streetshift.sources.names import matching
from streetshift.sources.tables import MISSING_CLASS, Table
from streetshift.sources.vocabulary import GREEN_VIEW

Flags = NDArray[np.bool_]


def has_numbers(stored: Sequence[LabelCells], index: IdIndex) -> Flags:
    """Whether every one of these columns, all of one file, holds a number for each image."""
    found = np.zeros(len(index), dtype=bool)
    values, totals = [cells.value for cells in stored], [cells.total for cells in stored if cells.total]
    for positions, batch in wanted_rows(stored[0].file, stored[0].image_id, [*values, *totals], index):
        written = [_is_written(batch.cells[name]) for name in values]
        written += [_is_possible(batch, cells.value) for cells in stored if _holds_the_outcome(cells)]
        found[positions] = np.all([*written, *(_is_positive(batch.cells[name]) for name in totals)], axis=0)
    return found


def has_class(stored: LabelCells, index: IdIndex, among: Collection[str] | None) -> Flags:
    """Whether each image has a class, and one of those in `among` if they are given."""
    found = np.zeros(len(index), dtype=bool)
    for positions, batch in wanted_rows(stored.file, stored.image_id, [stored.value], index):
        found[positions] = _is_named(batch, stored.value, among)
    return found


def _is_written(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iufb":
        return cells.notna()
    return cells.astype("str").str.contains(r"(?i)\d|true|false")


def _holds_the_outcome(cells: LabelCells) -> bool:
    """A count of pixels is not yet the share that a range is declared for."""
    return not cells.total or bool(matching([cells.value], GREEN_VIEW))


def _is_possible(batch: Table, column: str) -> Flags:
    low, high = batch.range_of(column)
    if (low, high) == (None, None):
        return np.ones(len(batch.cells), dtype=bool)
    inside = batch.numbers(column).between(-np.inf if low is None else low, np.inf if high is None else high)
    return np.asarray(inside)


def _is_positive(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iufb":
        return cells.astype(float) > 0
    return cells.astype("str").str.match(r"[\s+0.,]*[1-9]")


def _is_named(batch: Table, column: str, among: Collection[str] | None) -> pd.Series:
    names = batch.categories(column)
    real = [name for name in names.cat.categories if name.lower() not in MISSING_CLASS]
    return names.isin(real if among is None else set(real) & set(among))
