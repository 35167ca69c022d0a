"""One interface to every source of descriptors: a plain table, a folder of them, or Global Streetscapes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.datasets.streetscapes import StreetscapesFolder, find_tables
from streetshift.errors import UserError
from streetshift.runtime.hashing import files_under
from streetshift.settings.columns import AS_SAVED, Reading
from streetshift.tables.batches import LabelCells, reordered, stack, wanted_rows
from streetshift.tables.ids import IdIndex, RowFinder, id_order, repeated_ids
from streetshift.tables.locations import check_city_spellings, check_locations, find_columns, parse_locations
from streetshift.tables.roles import counts_rows
from streetshift.tables.table import MISSING_CLASS, RESPELT, TABLE_SUFFIXES, Table, TableFile, respelt_classes

_PIXEL_COUNT_COLUMNS = ("Total", "Vegetation", "Lane-Marking---General")
_ROWS_JUDGED_AT_ONCE = 3_000_000
# A copy may be a percentage of a share, or the reverse.
_UNITS = (1, 100, 0.01)
_FEWEST_TO_SHOW_A_COPY = 10


class Descriptors(Protocol):
    """Rows and features are read apart, so that features are loaded only for the rows that are kept."""

    path: Path

    def numeric_columns(self) -> list[str]:
        """The columns that could be features."""

    def has(self, column: str) -> bool:
        """Whether `column` can be asked for as an outcome."""

    def is_numeric(self, column: str) -> bool: ...

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        """Every image, in id order: the standard columns, `described` (it has features), and `outcomes`.

        `outcomes` says of each column whether it holds numbers. Text that repeats is categorical.
        """

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        """float32 columns on the index of `ids`."""

    def label_cells(self, outcome: str) -> Iterator[LabelCells]:
        """Where an outcome is stored, for a gate to look at."""


def open_descriptors(path: Path, reading: Reading = AS_SAVED) -> Descriptors:
    if not path.exists():
        raise UserError(f"{path} does not exist. Run `dvc pull`, or correct the source path in params.yaml.")
    if path.is_dir() and find_tables(path):
        return StreetscapesFolder(path, reading)
    return PlainTables(path, reading)


class PlainTables:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        # Excel keeps a lock file, ~$name.xlsx, beside a workbook that is open.
        files = [
            file
            for file in files_under([path])
            if file == path or (file.suffix.lower() in TABLE_SUFFIXES and not file.name.startswith("~$"))
        ]
        if not files:
            raise UserError(f"{path} holds no table ({', '.join(TABLE_SUFFIXES)}).")
        self.files = [TableFile(file, reading=reading) for file in files]
        refuse_pixel_counts(self.files[0].head)
        required = ("image_id", "city", "lat", "lon")
        self.standard = {file: find_columns(file.head, required) for file in self.files}
        self._finders: dict[TableFile, RowFinder] = {}

    def numeric_columns(self) -> list[str]:
        first = self.files[0]
        columns = [name for name in first.head.columns if name not in self.standard[first].values()]
        return [name for name in self._numeric(columns) if not counts_rows(first.head, name)]

    def has(self, column: str) -> bool:
        return any(file.head.find(column) for file in self.files)

    def is_numeric(self, column: str) -> bool:
        if not self.has(column):
            self.files[0].head.require(column)
        return bool(self._numeric([column])) and not self._holds_codes(column)

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        for name in outcomes:
            if not self.has(name):
                self.files[0].head.require(name)
        rows = stack(self._file_rows(file, outcomes) for file in self.files).reset_index(drop=True)
        if len(self.files) > 1:
            check_city_spellings(rows["city"], str(self.path))
            for name, numeric in outcomes.items():
                if not numeric and len(respelt := respelt_classes(rows[name])):
                    raise UserError(f"{self.path}, column {name!r}: {respelt[0]!r} {RESPELT}")
            if (repeated := repeated_ids(rows["image_id"])).any():
                raise UserError(
                    f"The id {rows['image_id'][repeated.idxmax()]!r} is in more than one of "
                    f"{', '.join(file.path.name for file in self.files)}. "
                    "Make the ids distinct, or `streetshift ingest` the tables one at a time."
                )
        rows["sequence_id"] = _distinct_sequences(rows)
        return reordered(rows, id_order(rows["image_id"]))

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        index, values = IdIndex(ids), np.full((len(names), len(ids)), np.nan, dtype=np.float32)
        for file in self.files:
            columns = [file.head.require(name) for name in names]
            among = self._finders[file].rows_of(ids) if file in self._finders else None
            for positions, batch in wanted_rows(file, self.standard[file]["image_id"], columns, index, among):
                for filled, column in zip(values, columns, strict=True):
                    filled[positions] = batch.float32(column)
        return pd.DataFrame(values.T, index=ids.index, columns=list(names), copy=False)

    def label_cells(self, outcome: str) -> Iterator[LabelCells]:
        for file in self.files:
            if column := file.head.find(outcome):
                yield LabelCells(file, self.standard[file]["image_id"], column)

    def _holds_codes(self, column: str) -> bool:
        """Judged on whole tables, since one may be sorted by the column."""
        for file in self.files:
            if (own := file.head.find(column)) and file.numeric([own]):
                numbers = pd.concat(batch.numbers(own) for batch in file.batches([own])).dropna()
                if not replace(file.head, cells=numbers.to_frame(own)).holds_classes(own):
                    return False
        return True

    def _numeric(self, columns: list[str]) -> list[str]:
        numeric: set[str] = set()
        for file in self.files:
            own = {found: name for name in columns if name not in numeric and (found := file.head.find(name))}
            numeric |= {own[found] for found in file.numeric(list(own))}
        return [name for name in columns if name in numeric]

    def _file_rows(self, file: TableFile, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        """A column is empty for a table without it, such as a new city's without labels."""
        standard = self.standard[file]
        extra = {name: file.head.find(name) for name in (*outcomes, "sha256") if self.has(name)}
        stored = standard | {name: column for name, column in extra.items() if column}

        def parse(batch: Table) -> pd.DataFrame:
            rows = parse_locations(batch, standard).assign(described=True)
            empty = Table(batch.path, pd.DataFrame({"": np.nan}, index=rows.index))
            for name, found in extra.items():
                table, column = (batch, found) if found else (empty, "")
                if name == "sha256":
                    rows[name] = table.labels(column, MISSING_CLASS).str.lower()
                else:
                    rows[name] = (
                        table.measures(column) if outcomes[name] else table.categories(column, MISSING_CLASS)
                    )
            return rows

        rows = stack(map(parse, file.batches(list(stored.values()))))
        read = Table(file.path, pd.DataFrame({stored[name]: rows[name] for name in stored}, copy=False))
        check_locations(read, standard, rows)
        self._finders[file] = RowFinder([rows["image_id"]])
        for name, numeric in outcomes.items():
            if name in stored and not numeric:
                read.refuse_respelt_classes(stored[name], rows[name])
        return rows


def refuse_pixel_counts(table: Table) -> None:
    if all(table.find(name) for name in _PIXEL_COUNT_COLUMNS):
        raise UserError(
            f"{table.path} holds Global Streetscapes pixel counts, which give green view away. "
            "Use the folder that has the `instances` table."
        )


def _distinct_sequences(rows: pd.DataFrame) -> pd.Series:
    """An id that turns up more than a degree apart is not one drive: each city has numbered its own."""
    sequences, places = rows["sequence_id"], rows.groupby("sequence_id", observed=True)[["lat", "lon"]]
    spans = (places.max() - places.min()).max(axis=1)
    reused = sequences.isin(spans.index[spans > 1])
    if not reused.any():
        return sequences
    prefixed = rows["city"].astype("str") + "/" + sequences.astype("str")
    return sequences.astype("str").mask(reused, prefixed).astype("category")


def feature_batches(source: Descriptors, ids: pd.Series, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    for start in range(0, len(ids), _ROWS_JUDGED_AT_ONCE):
        yield source.features(ids.iloc[start : start + _ROWS_JUDGED_AT_ONCE], names)


@dataclass(frozen=True)
class Survey:
    # Whole numbers from zero up that go past one; flags gain nothing from log1p.
    counts: list[str]
    # Each column that repeats a target, with that target.
    copies: dict[str, str]

    def describe_copies(self) -> list[str]:
        return [f"Left out: {name}, a copy of {target}." for name, target in self.copies.items()]


def survey_features(
    source: Descriptors, ids: pd.Series, features: list[str], targets: pd.DataFrame
) -> Survey:
    """Read every value once, which also refuses codes for no value. `targets` has the index of `ids`."""
    if isinstance(source, StreetscapesFolder):
        return Survey(features, {})
    whole, large = pd.Series(True, index=features), pd.Series(False, index=features)
    alike = {(name, str(target), unit): 0 for name in features for target in targets for unit in _UNITS}
    for batch in feature_batches(source, ids, features):
        for name, values in batch.items():
            whole[name] &= not ((values < 0) | (values > np.floor(values))).any()
            large[name] |= values.max() > 1
        truth = targets.loc[batch.index]
        for name, target, unit in list(alike):
            pairs = batch[name].to_numpy(), truth[target].to_numpy(dtype=float) * unit
            # Most columns differ in the first rows already.
            if _differ(*(values[:100] for values in pairs)) or _differ(*pairs):
                del alike[name, target, unit]
            else:
                alike[name, target, unit] += int(np.count_nonzero(np.nan_to_num(pairs[0] * pairs[1])))
    copies = {name: target for (name, target, _), rows in alike.items() if rows >= _FEWEST_TO_SHOW_A_COPY}
    return Survey([name for name in whole.index[whole & large] if name not in copies], copies)


def _differ(feature: NDArray[np.floating], target: NDArray[np.floating]) -> bool:
    """By more than single precision explains, in some row that has both."""
    return bool((np.abs(feature - target) > 1e-6 * np.abs(target)).any())
