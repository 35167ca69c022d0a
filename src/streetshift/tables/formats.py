"""Each format of table as frames of named cells, whose index counts data rows from 1."""

import re
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Protocol
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from streetshift.errors import UserError
from streetshift.tables import limits, points
from streetshift.tables.delimited import DelimitedFile, RowNumbers, places_among
from streetshift.tables.names import normal_name

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")

# Enough that pandas' cost for each call is lost in the work.
_CELLS_AT_ONCE, _MOST_ROWS_AT_ONCE = 6_000_000, 150_000
_HEAD_ROWS = 1000
# The name for an unnamed first column that holds ids, and not row numbers.
_INDEX = "key"
_PANDAS_INDEX = "__index_level_0__"
# As floats, long whole numbers with gaps would lose their last digits.
_LONG_NUMBERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


class Format(Protocol):
    # The first rows, with every column.
    head: pd.DataFrame
    # Of delimited text.
    separator: str | None

    def frames(self, columns: Sequence[str], wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        """Rows that are not `wanted` are skipped where that saves work."""


def open_format(path: Path, header: list[str] | None, *, ragged: bool, whole: bool) -> Format:
    stored = _open(path, header, ragged=ragged, whole=whole)
    located = {"lat", "latitude"}.intersection(map(normal_name, stored.head.columns))
    column = None if located else points.written_points_column(stored.head)
    return _WithWrittenPoints(stored, column, path) if column else stored


def _open(path: Path, header: list[str] | None, *, ragged: bool, whole: bool) -> Format:
    suffix = path.suffix.lower()
    if suffix in (*points.GIS_SUFFIXES, ".json"):
        return _Whole(points.read_records(path) if suffix == ".json" else points.read_gis(path))
    if suffix in (".xls", ".ods", ".numbers", ".zip", ".gz"):
        raise UserError(f"{path} is not read as it is. Save or unpack it as CSV, xlsx or Parquet.")
    if suffix in PARQUET_SUFFIXES:
        stored = pq.read_metadata(path)
        is_spatial = b"geo" in (stored.metadata or {})
        limits.check_shape(path, stored.num_rows, stored.num_columns, whole=whole or is_spatial)
        return _Whole(points.read_geoparquet(path)) if is_spatial else _Parquet(path)
    grids = _Workbook(path) if suffix == ".xlsx" else DelimitedFile(path, ragged=ragged)
    grids.check_size(whole=whole)
    return _Sheet(grids, header)


def _rows_at_once(columns: Sequence[str]) -> int:
    return min(_MOST_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(columns))


class _Workbook:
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


class _Sheet:
    """A grid of text, less its titles, empty rows and unnamed columns."""

    def __init__(self, grids: DelimitedFile | _Workbook, header: list[str] | None) -> None:
        self._grids, self.separator = grids, grids.separator
        filled = (_filled_rows(grid) for grid in grids.grids(range(grids.width), _HEAD_ROWS, None))
        top = next((grid for grid in filled if len(grid)), None)
        if top is None:
            raise UserError(f"{grids.path} has no data rows.")
        self._header_row = 0
        if header is None and grids.odd_header:
            header, self._header_row = [name.strip() for name in grids.odd_header], top.index[0] - 1
        elif header is None:
            rows = [[cell.strip() for cell in row] for row in top.head(50).fillna("").to_numpy()]
            counts = np.array([sum(map(bool, row)) for row in rows])
            first = int(np.argmax(counts > counts.max() / 2))
            # The header of an unnamed index and one more column is only half full.
            first -= bool(first and counts.max() == grids.width == 2 and not rows[first - 1][0])
            header, self._header_row = rows[first], top.index[first]
        elif not header:
            header = [f"column {number}" for number in range(1, grids.width + 1)]
        elif len(header) != grids.width:
            raise UserError(
                f"{grids.path} has {grids.width} columns, not {len(header)} ({', '.join(header)})."
            )
        self._positions: dict[str, int] = {}
        for position, name in enumerate(header):
            if name in self._positions:
                raise UserError(f"{grids.path} has two columns named {name!r}.")
            if name and not name.startswith("Unnamed: "):
                self._positions[name] = position
        if 0 not in self._positions.values() and _INDEX not in self._positions:
            index = top.loc[top.index > self._header_row, 0].dropna()
            if len(index) > 1 and index.is_unique and not index.str.fullmatch(r"\s*\d{0,9}\s*").all():
                self._positions = {_INDEX: 0} | self._positions
        self.head = self._named(top, list(self._positions)).head(_HEAD_ROWS)
        if self.head.empty and self._positions:
            self.head = next(self.frames(list(self._positions), None), self.head)

    def frames(self, columns: Sequence[str], wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        positions = [self._positions[name] for name in columns]
        rows = None if wanted is None else wanted + self._header_row
        for grid in self._grids.grids(positions, _rows_at_once(columns) * len(columns), rows):
            if len(frame := self._named(grid, columns)):
                yield frame

    def _named(self, grid: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        below = grid.iloc[grid.index.searchsorted(self._header_row, side="right") :]
        cells = _filled_rows(below[[self._positions[name] for name in columns]])
        return cells.set_axis(columns, axis=1).set_axis(cells.index - self._header_row)


def _filled_rows(grid: pd.DataFrame) -> pd.DataFrame:
    """Few rows start with an empty cell, and only they need a second look."""
    empty = np.ones(len(grid), dtype=bool)
    for name in grid.columns:
        cells = grid[name] if empty.all() else grid[name][empty]
        empty[empty] = (cells.isna() | cells.str.isspace() | (cells == "")).to_numpy()
        if not empty.any():
            return grid
    return grid[~empty]


class _Parquet:
    separator: str | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        schema = pq.read_schema(path)
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an index of evenly spaced numbers, such as ids, in its metadata alone.
        self._ranges = {i["name"]: i for i in indexes if isinstance(i, dict) and i["name"]}
        if len(set(schema.names)) < len(schema.names):
            raise UserError(f"{path} has two columns named {max(schema.names, key=schema.names.count)!r}.")
        self._stored = {name: name for name in schema.names if not name.startswith("__index_level_")}
        index = schema.field(_PANDAS_INDEX).type if _PANDAS_INDEX in schema.names else pa.null()
        if pa.types.is_string(index) or pa.types.is_large_string(index):
            self._stored = {_INDEX: _PANDAS_INDEX} | self._stored
        self.head = next(self._frames([*self._ranges, *self._stored], _HEAD_ROWS, None), pd.DataFrame())

    def frames(self, columns: Sequence[str], wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        return self._frames(columns, _rows_at_once(columns), wanted)

    def _frames(self, columns: Sequence[str], rows: int, wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        done, stored = 0, {self._stored[name]: name for name in columns if name not in self._ranges}
        with pq.ParquetFile(self._path, pre_buffer=False, buffer_size=2**20) as file:
            for batch in file.iter_batches(rows, columns=list(stored), use_threads=False):
                frame = batch.to_pandas(ignore_metadata=True, types_mapper=_LONG_NUMBERS.get).rename(
                    columns=stored
                )
                frame.index = pd.RangeIndex(done + 1, (done := done + len(frame)) + 1)
                if wanted is not None:
                    frame = frame.iloc[places_among(wanted, frame.index[0], len(frame))]
                for name, spacing in self._ranges.items():
                    frame[name] = spacing["start"] + spacing["step"] * (frame.index - 1)
                if len(frame):
                    yield frame[list(columns)]


class _Whole:
    separator: str | None = None

    def __init__(self, cells: pd.DataFrame) -> None:
        self.head = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))

    def frames(self, columns: Sequence[str], wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        yield self.head[list(columns)]


class _WithWrittenPoints:
    """A table with a column of points such as POINT (4 52), which also gives `lat` and `lon`."""

    def __init__(self, stored: Format, column: str, path: Path) -> None:
        self._stored, self._column, self._path = stored, column, path
        self.head, self.separator = self._located(stored.head), stored.separator

    def frames(self, columns: Sequence[str], wanted: RowNumbers | None) -> Iterator[pd.DataFrame]:
        own = list(dict.fromkeys(self._column if name in ("lat", "lon") else name for name in columns))
        for frame in self._stored.frames(own, wanted):
            yield (self._located(frame) if self._column in own else frame)[list(columns)]

    def _located(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**points.read_written_points(frame[self._column], self._path))
