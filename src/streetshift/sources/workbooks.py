"""An Excel workbook to a grid of cells."""

import re
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from zipfile import ZipFile

import pandas as pd

from streetshift.sources import limits
from streetshift.sources.lines import RowNumbers

_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


class Workbook:
    """The first sheet that holds a table. Notes, with nothing beside them, are not one."""

    odd_header = None
    separator: str | None = None

    def __init__(self, path: Path) -> None:
        self.path = path
        _check_before_opening(path)
        with pd.ExcelFile(path, engine="calamine") as book:
            read = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
            tables = (grid for grid in map(read, book.sheet_names) if (grid != "").sum(axis=1).max() > 1)
            cells = read(0) if (table := next(tables, None)) is None else table
        self._grid = cells.map(_as_text)
        self._grid.index += 1
        self.width: int = self._grid.shape[1]

    def check_size(self, *, whole: bool) -> None:
        limits.check_shape(self.path, 0, self.width)

    def grids(
        self, columns: Sequence[int], cells_at_once: int, wanted: RowNumbers | None
    ) -> Iterator[pd.DataFrame]:
        yield self._grid[list(columns)].astype("str")


def _as_text(cell: object) -> str:
    """A number this long has lost its last digits, and so is written in the form that no id may have."""
    return f"{cell:.16E}" if isinstance(cell, int) and abs(cell) > 2**53 else str(cell)


def _check_before_opening(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell in the far corner could take all memory."""
    with ZipFile(path) as archive:
        limits.check_unpacked_size(path, archive.infolist(), limits.MAX_WORKBOOK_BYTES)
        for name in archive.namelist():
            with archive.open(name) as part:
                if "worksheets/" in name and (last := _LAST_CELL.search(part.read(4096))):
                    columns = reduce(lambda total, letter: 26 * total + letter - ord("A") + 1, last[1], 0)
                    if int(last[2]) * columns > limits.MAX_CELLS:
                        limits.check_shape(path, int(last[2]), columns, whole=True)
