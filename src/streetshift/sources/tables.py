"""The one reader of users' tables: delimited text, Excel, Parquet and GeoParquet."""

import csv
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from streetshift.errors import UserError
from streetshift.sources.delimited import read_delimited
from streetshift.sources.names import normal_name

PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", *PARQUET_SUFFIXES)
MAX_COLUMNS = 5_000

# Only where a number or a class is expected: as an id or a country, NA is a value.
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", ".")

DecimalMark = Literal[".", ","]
_NUMBER = r"[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?"
_SPELLINGS: dict[DecimalMark, str] = {
    ".": _NUMBER.format(mark=r"\.", group=","),
    ",": _NUMBER.format(mark=",", group=r"\."),
}


@dataclass(frozen=True)
class Table:
    """Cells as they were saved. The index counts data rows from 1, for messages."""

    path: Path
    cells: pd.DataFrame

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def find(self, *spellings: str) -> str | None:
        """The column that matches the earliest spelling."""
        for spelling in spellings:
            if spelling in self.cells:
                return spelling
            matches = [name for name in self.columns if normal_name(name) == normal_name(spelling)]
            if len(matches) > 1:
                raise UserError(f"{self.path}: columns {matches} could each be {spelling}. Rename one.")
            if matches:
                return matches[0]
        return None

    def require(self, *spellings: str, fix: str = "") -> str:
        if (name := self.find(*spellings)) is None:
            shown = ", ".join(self.columns[:12]) + (", ..." if len(self.columns) > 12 else "")
            raise UserError(f"{self.path} has no column {spellings[0]!r} (it has {shown}). {fix}".strip())
        return name

    def refuse(self, column: str, bad: pd.Series, cause: str) -> None:
        """Raise an error that names the first bad row, if there is one."""
        if bad.any():
            row = bad.idxmax()
            value = self.cells.at[row, column]
            shown = "an empty cell" if pd.isna(value) else repr(str(value))
            more = f" ({bad.sum():,} rows in all)" if bad.sum() > 1 else ""
            raise UserError(f"{self.path}, column {column!r}, data row {row}{more}: {shown} {cause}")

    def text(self, column: str) -> pd.Series:
        values = self.cells[column]
        if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53:
            values = values.astype("Int64")
        values = values.astype("str").str.strip()
        return values.mask(values == "")

    def labels(self, column: str, missing: tuple[str, ...] = MISSING) -> pd.Series:
        """Text in which the usual spellings of "no value" are missing."""
        values = self.text(column)
        return values.mask(values.str.lower().isin(missing))

    def classes(self, column: str) -> pd.Series:
        # "None" is an ordinary class name, as in a column of cycle-lane types.
        labels = self.labels(column, missing=("na", "n/a", "#n/a", "nan", "null"))
        distinct = pd.Series(labels.dropna().unique())
        respelt = distinct[distinct.str.casefold().duplicated()]
        self.refuse(
            column, labels.isin(respelt), "differs from another class only in case. Spell it one way."
        )
        return labels

    def looks_numeric(self, column: str) -> bool:
        """True if most values are numbers, so that one typo gives an error and not a text column."""
        if self.cells[column].dtype.kind in "iufb":
            return bool(self.cells[column].notna().any())
        values = self._number_text(column, MISSING).dropna().head(1000)
        return bool(values.str.fullmatch("|".join(_SPELLINGS.values())).mean() >= 0.5)

    def numbers(self, column: str, missing: tuple[str, ...] = MISSING) -> pd.Series:
        values = self.cells[column]
        try:
            numbers = values.astype("double[pyarrow]").astype(float)
            # 1.234 is a thousand and more in a file that writes decimal commas.
            plain = values.dtype.kind in "iufb" or "," not in self._decimal_marks
        except (ValueError, TypeError, NotImplementedError):
            plain = False
        if not plain:
            numbers = self._parse_numbers(column, missing)
        self.refuse(column, np.isinf(numbers), "is not a finite number.")
        return numbers

    def _number_text(self, column: str, missing: tuple[str, ...]) -> pd.Series:
        values = self.labels(column, missing).str.lower().replace({"true": "1", "false": "0"})
        return values.str.replace("\u2212", "-").str.replace("[ \u00a0\u202f](\\d{3})", r"\1", regex=True)

    def _parse_numbers(self, column: str, missing: tuple[str, ...]) -> pd.Series:
        values = self._number_text(column, missing)
        fits = {mark: values.str.fullmatch(rule) | values.isna() for mark, rule in _SPELLINGS.items()}
        self.refuse(column, ~(fits["."] | fits[","]), "is not a number. Correct it, or leave it empty.")
        marks = [mark for mark, fit in fits.items() if fit.all()]
        if not marks:
            rarer = ~fits["."] if fits["."].sum() >= fits[","].sum() else ~fits[","]
            self.refuse(column, rarer, "has another decimal mark than the rest of its column.")
        if len(marks) == 2 and len(self._decimal_marks) == 1:
            marks = list(self._decimal_marks)
        elif len(marks) == 2:
            ambiguous = values.str.contains("[.,]" if self._decimal_marks else ",")
            self.refuse(column, ambiguous, "may hold decimals or thousands. Save it without separators.")
        values = values.str.replace("," if marks[0] == "." else ".", "").str.replace(",", ".")
        return values.astype("double[pyarrow]").astype(float)

    @cached_property
    def _decimal_marks(self) -> set[DecimalMark]:
        """The marks of the values in the first rows that can be read in only one way."""
        sample = pd.Series(self.cells.head(200).select_dtypes("str").to_numpy().ravel(), dtype="str")
        point, comma = (sample.str.strip().str.fullmatch(rule) for rule in _SPELLINGS.values())
        proof: dict[DecimalMark, pd.Series] = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, found in proof.items() if found.any()}


def read_table(path: Path, header: list[str] | None = None, *, ragged: bool = False) -> Table:
    """`header` names the columns of a file that has none; `ragged` keeps malformed lines as junk rows."""
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            cells = _read_parquet(path)
        elif path.suffix.lower() == ".xlsx":
            grid = pd.read_excel(path, header=None, dtype="str", na_filter=False, engine="calamine")
            cells = _under_header(path, grid, header)
        else:
            cells = _under_header(path, read_delimited(path, ragged=ragged), header)
    except (csv.Error, pa.ArrowException, CalamineError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())[:300]
        raise UserError(f"{path} cannot be read as a table: {cause}") from error
    if cells.empty:
        raise UserError(f"{path} has no data rows.")
    return Table(path, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def _under_header(path: Path, grid: pd.DataFrame, header: list[str] | None) -> pd.DataFrame:
    """Drop titles, empty rows and unnamed (index) columns, and name the rest."""
    if grid.shape[1] > MAX_COLUMNS:
        raise UserError(f"{path} has {grid.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    grid = grid.astype("str").apply(lambda column: column.str.strip().replace("", None)).dropna(how="all")
    if grid.empty:
        return grid
    if header is None:
        filled = grid.head(50).notna().sum(axis=1).to_numpy()
        first = int(np.argmax(filled > filled.max() / 2))
        header, grid = list(grid.iloc[first].fillna("")), grid.iloc[first + 1 :]
    elif len(header) != grid.shape[1]:
        raise UserError(f"{path} has {grid.shape[1]} columns, not {len(header)} ({', '.join(header)}).")
    named = np.array([bool(name) and not name.startswith("Unnamed: ") for name in header])
    cells = grid.set_axis(header, axis=1).loc[:, named]
    if cells.columns.has_duplicates:
        raise UserError(f"{path} has two columns named {cells.columns[cells.columns.duplicated()][0]!r}.")
    return cells.dropna(how="all")


def _read_parquet(path: Path) -> pd.DataFrame:
    geo = json.loads((pq.read_schema(path).metadata or {}).get(b"geo", b"{}"))
    if not geo:
        cells = pd.read_parquet(path)
    else:
        import geopandas as gpd  # Slow to import, and only GeoParquet needs it.

        places = gpd.read_parquet(path)
        if not (places.geom_type.dropna() == "Point").all():
            raise UserError(f"{path} holds shapes other than points; each row needs one position.")
        points = places.geometry.to_crs(4326) if places.crs else places.geometry
        cells = pd.DataFrame(places.drop(columns=list(geo["columns"]))).assign(lat=points.y, lon=points.x)
    return cells.reset_index(drop=not any(cells.index.names))
