"""Which images have a label, judged on the source's own cells: no number is parsed and no table joined."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.sources.assembly import LabelCells, wanted_rows
from streetshift.sources.ids import IdIndex
from streetshift.sources.tables import MISSING_CLASS, Table

Flags = NDArray[np.bool_]


def has_numbers(stored: Sequence[LabelCells], index: IdIndex) -> Flags:
    """Whether every one of these columns, all of one file, holds a number for each image."""
    found = np.zeros(len(index), dtype=bool)
    values, totals = [cells.value for cells in stored], [cells.total for cells in stored if cells.total]
    for positions, batch in wanted_rows(stored[0].file, stored[0].image_id, [*values, *totals], index):
        written = [_is_written(batch.cells[name]) for name in values]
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


def _is_positive(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iufb":
        return cells.astype(float) > 0
    return cells.astype("str").str.match(r"[\s+0.,]*[1-9]")


def _is_named(batch: Table, column: str, among: Collection[str] | None) -> pd.Series:
    names = batch.categories(column)
    real = [name for name in names.cat.categories if name.lower() not in MISSING_CLASS]
    return names.isin(real if among is None else set(real) & set(among))
