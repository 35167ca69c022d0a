"""The one reader of users' tables: delimited text, Excel, Parquet, JSON records and GIS files of points."""

import csv
import shlex
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from python_calamine import CalamineError

from streetshift.errors import UserError
from streetshift.settings.columns import AS_SAVED, EVERY_COLUMN, Range, Reading
from streetshift.tables import limits
from streetshift.tables.delimited import RowNumbers
from streetshift.tables.formats import PARQUET_SUFFIXES, open_format
from streetshift.tables.names import given_columns, normal_name
from streetshift.tables.numbers import (
    MOST_CODES,
    NumberReader,
    are_class_codes,
    look_like_numbers,
    missing_value_codes,
)
from streetshift.tables.ranges import Floats, known_values, outcome_range, range_of

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", *PARQUET_SUFFIXES)
# Only where a number or a class is expected: as an id or a country, NA is a value.
MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", ".")
# "None" is an ordinary class name, as in a column of cycle-lane types.
MISSING_CLASS = (*MISSING[:6], *("-" + "9" * digits for digits in range(2, 10)))
RESPELT = "differs from another class only in case or form. Spell it one way."

# A column that identifies the rows can be something else too, such as their paths.
_KEY = normal_name("image_id")


@dataclass(frozen=True)
class Table:
    """Cells as they were saved. The index counts data rows from 1, for messages."""

    path: Path
    cells: pd.DataFrame
    # For a batch of a longer file, that file's first rows: all batches must read numbers alike.
    head: "Table | None" = None
    reading: Reading = field(default_factory=lambda: AS_SAVED)
    # Of delimited text, where it hints at the decimal mark.
    separator: str | None = None

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def first_rows(self) -> "Table":
        """Enough to show what a column is like, at a cost that does not grow with the table."""
        return Table(self.path, self.cells.head(1000))

    def find(self, *spellings: str) -> str | None:
        """The column that the user gave for the first spelling, or else that matches the earliest."""
        if not (given := given_columns(self.reading)):
            return self._spelt(spellings, self.columns)
        if spellings and (column := given.get(normal_name(spellings[0]))):
            return self._spelt([column], self.columns) or self._lacks(
                column, f"It was given for {spellings[0]}."
            )
        # Asked for by its own name, a column is found whatever it was given for.
        taken = {normal_name(column) for name, column in given.items() if name != _KEY}
        taken -= set(map(normal_name, spellings[:1]))
        return self._spelt(spellings, [name for name in self.columns if normal_name(name) not in taken])

    def _spelt(self, spellings: Sequence[str], columns: list[str]) -> str | None:
        for spelling in spellings:
            if spelling in columns:
                return spelling
            matches = [name for name in columns if normal_name(name) == normal_name(spelling)]
            if len(matches) > 1:
                raise UserError(f"{self.path}: columns {matches} could each be {spelling}. Rename one.")
            if matches:
                return matches[0]
        return None

    def require(self, *spellings: str, fix: str = "") -> str:
        fix = fix or f"If it has another name, say so: --columns {shlex.quote(spellings[0] + '=COLUMN')}."
        return self.find(*spellings) or self._lacks(spellings[0], fix)

    def _lacks(self, name: str, fix: str) -> NoReturn:
        shown = ", ".join(self.columns[:12]) + (", ..." if len(self.columns) > 12 else "")
        raise UserError(f"{self.path} has no column {name!r} (it has {shown}). {fix}")

    def read_with(self, reading: Reading) -> "Table":
        return replace(self, reading=reading)

    def refuse(self, column: str, bad: pd.Series, cause: str) -> None:
        """Raise an error that names the first bad row, if there is one."""
        if bad.any():
            row = bad.idxmax()
            value = self.cells.at[row, column]
            text = "" if pd.isna(value) is True else str(value).strip()
            shown = repr(text[:80]) if text else "an empty cell"
            count = "rows in all" if self.head is None else "rows so far"
            more = f" ({bad.sum():,} {count})" if bad.sum() > 1 else ""
            raise UserError(f"{self.path}, column {column!r}, data row {row}{more}: {shown} {cause}")

    def text(self, column: str) -> pd.Series:
        return _text(self.cells[column])

    def ids(self, column: str) -> pd.Series:
        ids = self.text(column)
        rounded = ids.str.fullmatch(r"\d([.,]\d+[eE]|E)\+\d+")
        self.refuse(column, rounded, "is an id that a spreadsheet has rounded. Export ids as text.")
        return ids

    def labels(self, column: str, missing: tuple[str, ...] = MISSING) -> pd.Series:
        """Text in which the usual spellings of "no value" are missing."""
        return _labels(self.cells[column], missing)

    def categories(self, column: str, missing: tuple[str, ...] = ()) -> pd.Series:
        """Labels that repeat, such as cities. Those that look the same on a screen are the same."""
        codes, distinct = pd.factorize(self.cells[column])
        labels = _text(pd.Series(distinct))
        if (unusual := ~labels.str.isascii() & labels.notna()).any():
            labels[unusual] = labels[unusual].str.normalize("NFC").str.replace("\u00a0", " ")
        # pandas saves the code 7 as 7.0 if its column has a gap, which may be so in only some of the files.
        labels = labels.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
        recoded, names = pd.factorize(_labels(labels, missing))
        values = pd.Categorical.from_codes(np.append(recoded, -1)[codes], names, validate=False)
        return pd.Series(values, index=self.cells.index)

    def classes(self, column: str) -> pd.Series:
        labels = self.categories(column, MISSING_CLASS)
        self.refuse_respelt_classes(column, labels)
        return labels.astype("str")

    def refuse_respelt_classes(self, column: str, labels: pd.Series) -> None:
        self.refuse(column, labels.isin(respelt_classes(labels)), RESPELT)

    def looks_numeric(self, column: str) -> bool:
        """True if most values are numbers, so that one typo gives an error and not a text column."""
        values = self.cells[column].dropna()
        if values.dtype.kind in "iufb":
            return not values.empty
        return look_like_numbers(_labels(values, MISSING).dropna().head(1000))

    def numbers(self, column: str, missing: tuple[str, ...] = MISSING) -> pd.Series:
        values = self.cells[column]
        if values.dtype.kind in "iufb":
            numbers = values.astype(float)
        else:
            numbers = pd.Series(self._read_numbers(column, missing), index=values.index, copy=False)
        if np.isinf(numbers.to_numpy()).any():
            self.refuse(column, np.isinf(numbers), "is not a finite number.")
        return numbers

    def range_of(self, column: str) -> Range:
        return range_of(self.reading, column)

    def has_own_range(self, column: str) -> bool:
        """Whether one was declared for this very column, and not for all."""
        ranges = self.reading.ranges
        return self.range_of(column) is not ranges.get(EVERY_COLUMN) and self.range_of(column) != (None, None)

    def measures(self, column: str, beside: ArrayLike = ()) -> pd.Series:
        """A feature, label or score. A value outside the declared range is missing; a likely code is refused.

        `beside` are values of the same measure from elsewhere, which show what is ordinary.
        """
        numbers, (low, high) = self.numbers(column), self.range_of(column)
        if (low, high) != (None, None):
            numbers = self._within(
                column, numbers, -np.inf if low is None else low, np.inf if high is None else high
            )
        values, beside = numbers.to_numpy(), np.asarray(beside, dtype=float)
        if not len(codes := missing_value_codes(np.append(values, beside) if len(beside) else values)):
            return numbers
        if self.head is not None and column in self.head.cells:
            # A few rows of a long file could stand apart by chance.
            values = np.append(values, self.head.numbers(column))
            codes = missing_value_codes(np.append(values, beside))
        codes = codes[np.where(codes < 0, low is None, high is None) & ~np.isin(codes, beside)]
        if (coded := numbers.isin(codes)).any():
            self._refuse_codes(column, coded, np.append(values[~np.isin(values, codes)], beside), codes)
        return numbers

    def holds_classes(self, column: str) -> bool:
        """Text, or numbers that are codes, such as land uses 11 and 21, unless given a range."""
        if not self.looks_numeric(column):
            return bool(self.labels(column).count())
        return not self.has_own_range(column) and are_class_codes(self.numbers(column), column)

    def _within(self, column: str, numbers: pd.Series, low: float, high: float) -> pd.Series:
        outside = (numbers < low) | (numbers > high)
        # Codes are few. Many different values are measurements, on another scale.
        if outside.any() and numbers[outside].nunique() > max(MOST_CODES, numbers[~outside].nunique() / 2):
            cause = (
                f"is one of many values outside the declared range, {low:g} to {high:g}. Correct the range."
            )
            self.refuse(column, outside, cause)
        return numbers.mask(outside)

    def _refuse_codes(self, column: str, coded: pd.Series, others: Floats, codes: Floats) -> None:
        others = known_values(others)
        beside = f", beside values from {others.min():g} to {others.max():g}" if len(others) else ""
        low, high = outcome_range(others)
        # The widest range that leaves the codes out, since other cities' values may go further than these.
        if len(below := codes[codes < 0]) and not np.isfinite(low):
            low = np.floor(below.max()) + 1
        if len(above := codes[codes > 0]) and high >= above.min():
            high = np.ceil(above.min()) - 1
        ends = "..".join(f"{end:.10g}" if np.isfinite(end) else "" for end in (low, high))
        self.refuse(
            column,
            coded,
            f"looks like a code for no value{beside}. If it is real, give a --range that holds it. If not, "
            f"empty such cells, or give one that leaves it out: --range {shlex.quote(f'{column}={ends}')}",
        )

    def float32(self, column: str, beside: ArrayLike = ()) -> pd.Series:
        """A feature, as models hold it."""
        numbers = self.measures(column, beside=beside)
        if (too_large := np.abs(numbers.to_numpy()) > np.finfo(np.float32).max).any():
            cause = "is too large for a feature. If it stands for no value, leave the cell empty."
            self.refuse(column, pd.Series(too_large, index=numbers.index), cause)
        return numbers.astype(np.float32)

    def _read_numbers(self, column: str, missing: tuple[str, ...]) -> Floats:
        values, reader = self.cells[column], (self.head or self)._number_reader
        if values.dtype == "str" and (numbers := reader.read_plain(column, values)) is not None:
            return numbers
        labels = _labels(values, missing)
        numbers = reader.read_plain(column, labels)
        return reader.read(column, labels, partial(self.refuse, column)) if numbers is None else numbers

    @cached_property
    def _number_reader(self) -> NumberReader:
        return NumberReader(self.cells, self.separator)


class TableFile:
    """A table that is read a few columns and a batch of rows at a time, so that it need not fit in memory.

    `header` names the columns of a file that has none, or if it is empty numbers them. `ragged` keeps
    malformed lines as junk rows.
    """

    def __init__(
        self,
        path: Path,
        header: list[str] | None = None,
        *,
        ragged: bool = False,
        whole: bool = False,
        reading: Reading = AS_SAVED,
    ) -> None:
        if not path.is_file():
            raise UserError(f"{path} is not a file.")
        self.path = path
        with _explained(path):
            self._format = open_format(path, header, ragged=ragged, whole=whole)
        if self._format.head.empty:
            raise UserError(f"{path} has no data rows.")
        # The first rows, with every column.
        self.head = Table(path, self._format.head, reading=reading, separator=self._format.separator)

    def batches(self, columns: Sequence[str], wanted: RowNumbers | None = None) -> Iterator[Table]:
        """A row that is empty in all of `columns` may be left out, and so may one that is not `wanted`."""
        with _explained(self.path):
            for frame in _one_ahead(self._format.frames(list(dict.fromkeys(columns)), wanted)):
                limits.check_shape(self.path, frame.index[-1], frame.shape[1])
                yield Table(self.path, frame, self.head, self.head.reading)

    def numeric(self, columns: Sequence[str]) -> list[str]:
        """Those of `columns` that hold numbers. One that starts with a long gap is judged further down."""
        numeric = {name for name in columns if self.head.looks_numeric(name)}
        empty = [name for name in columns if name not in numeric and not self.head.labels(name).count()]
        for batch in self.batches(empty) if empty else ():
            numeric |= {name for name in empty if batch.looks_numeric(name)}
            empty = [name for name in empty if not batch.labels(name).count()]
        return [name for name in columns if name in numeric]


def read_table(
    path: Path, header: list[str] | None = None, *, ragged: bool = False, reading: Reading = AS_SAVED
) -> Table:
    """The whole table at once."""
    file = TableFile(path, header, ragged=ragged, whole=True, reading=reading)
    cells = pd.concat(batch.cells for batch in file.batches(file.head.columns))
    return replace(file.head, cells=cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def respelt_classes(labels: pd.Series) -> pd.Index:
    """The rarer spellings of classes that have several."""
    distinct = labels.value_counts().index.astype("str")
    plain = distinct.map(lambda name: unicodedata.normalize("NFKC", name).casefold().removesuffix("."))
    return distinct[plain.duplicated()]


def _one_ahead(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Arrow parses the next frame, on another core, while this one is in use."""
    with ThreadPoolExecutor(1) as parser:
        coming = parser.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = parser.submit(next, frames, None)
            yield frame


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UserError(f"{path} mixes encodings. Save it as UTF-8 CSV.") from error
    except (csv.Error, pa.ArrowException, CalamineError, BadZipFile, zlib.error, OSError) as error:
        cause = " ".join(str(error).split("\n\n")[0].split())[:300]
        if "straddl" in cause:
            cause = "a row is over 1 MB long. Is a quotation mark never closed?"
        elif "invalid UTF8" in cause:
            cause += ". Save it as UTF-8 CSV."
        raise UserError(f"{path} cannot be read as a table: {cause}") from error


def _text(values: pd.Series) -> pd.Series:
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all() and values.abs().max() < 2**53:
        values = values.astype("Int64")
    elif values.dtype == object:
        # Parquet may hold bytes that are not text, such as a picture or a shape.
        values = values.map(
            lambda cell: cell.decode(errors="backslashreplace") if type(cell) is bytes else cell
        )
    values = values.astype("str").str.strip()
    if values.str.startswith("'").any():
        # The guard that keeps a spreadsheet from running a cell is no part of its text.
        values = values.str.replace("^'+([=+@-])", r"\1", regex=True)
    return values.mask(empty) if (empty := values == "").any() else values


def _labels(values: pd.Series, missing: tuple[str, ...]) -> pd.Series:
    values = _text(values)
    short = values[values.str.len() <= max(map(len, missing), default=0)]
    found = short.index[short.str.lower().isin(missing)]
    return values.mask(values.index.isin(found)) if len(found) else values
