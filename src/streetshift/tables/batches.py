"""Putting batches of rows together, with at most one column held twice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from streetshift.tables.ids import IdIndex, contiguous
from streetshift.tables.table import Table, TableFile

DISAGREES = "has several rows that disagree. Keep one."

Positions = NDArray[np.intp]
# Where a batch's rows belong, its cells, and what they were read as.
Placed = tuple[Positions, Table, pd.DataFrame]


@dataclass(frozen=True)
class LabelCells:
    """The columns of a file that hold an outcome. A share has no value where its `total` is zero."""

    file: TableFile
    image_id: str
    value: str
    total: str | None = None


def wanted_rows(
    file: TableFile, id_column: str, columns: Sequence[str], index: IdIndex, among: Positions | None = None
) -> Iterator[tuple[Positions, Table]]:
    """The cells of each batch's rows that are in `index`, and their positions there.

    `among` gives the numbers of the only rows that can be, where that is known.
    """
    for batch in file.batches([id_column, *columns], among):
        positions = index.find(batch.text(id_column))
        wanted = positions >= 0
        yield positions[wanted], batch if wanted.all() else replace(batch, cells=batch.cells[wanted])


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Frames with the same columns, one under another. Categories end up sorted."""
    parts, indexes = defaultdict(list), []
    for frame in frames:
        indexes.append(frame.index)
        for name, column in frame.items():
            # A copy belongs to its column alone, and is freed with it.
            parts[name].append(column.array.copy())
    columns = {name: _joined(parts.pop(name)) for name in list(parts)}
    return pd.DataFrame(columns, index=indexes[0].append(indexes[1:]), copy=False)


def align(batches: Iterable[Placed], id_column: str, size: int) -> pd.DataFrame:
    """One row a position, empty where none came. Rows that share a position must agree."""
    numbers: dict[str, NDArray[np.floating]] = {}
    labels, placed, repeats = defaultdict(list), [], []
    # The file's row that fills each position.
    filler = np.zeros(size, dtype=np.int32)
    for positions, batch, rows in batches:
        free = filler[positions] == 0
        filler[positions[free][::-1]] = rows.index[free][::-1]
        if not (first := filler[positions] == rows.index).all():
            repeats.append((positions[~first], replace(batch, cells=batch.cells[~first]), rows[~first]))
            positions, rows = positions[first], rows[first]
        placed.append(positions)
        for name, column in rows.items():
            if column.dtype == "category":
                labels[name].append(column.array)
                continue
            if name not in numbers:
                numbers[name] = np.full(size, np.nan, dtype=column.dtype)
            numbers[name][positions] = column.to_numpy()
    arrival = np.full(size if labels else 0, -1)
    if labels:
        arrival[np.concatenate(placed)] = np.arange(sum(map(len, placed)))
    categories = {name: _joined(parts).take(arrival, allow_fill=True) for name, parts in labels.items()}
    aligned = pd.DataFrame(numbers | categories, index=pd.RangeIndex(size), copy=False)
    for positions, batch, rows in repeats:
        kept, other = (
            aligned.iloc[positions].set_axis(rows.index)[rows.columns].astype(object),
            rows.astype(object),
        )
        differs = ((kept != other) & (kept.notna() | other.notna())).any(axis=1)
        batch.refuse(batch.require(id_column), differs, DISAGREES)
    return aligned


def reordered(rows: pd.DataFrame, order: Positions) -> pd.DataFrame:
    """Empties `rows` as it goes."""
    return pd.DataFrame({name: rows.pop(name).array.take(order) for name in list(rows)}, copy=False)


def _joined(parts: list[pd.api.extensions.ExtensionArray]) -> pd.api.extensions.ExtensionArray:
    if parts[0].dtype == "category":
        return union_categoricals(parts, sort_categories=True)
    joined = pd.concat([pd.Series(part, copy=False) for part in parts], ignore_index=True)
    return pd.array(contiguous(joined), dtype="str") if joined.dtype == "str" else joined.array
