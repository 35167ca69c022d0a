"""Plain descriptor tables: one file, or a folder of files with the same columns."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.runtime.hashing import files_under
from streetshift.settings.columns import Columns
from streetshift.sources.locations import check_city_spellings, find_columns, read_locations
from streetshift.sources.tables import TABLE_SUFFIXES, Table, read_table

_PIXEL_COUNT_COLUMNS = ("Total", "Vegetation", "Lane-Marking---General")


class PlainTables:
    def __init__(self, path: Path, names: Columns) -> None:
        self.path = path
        files = [f for f in files_under([path]) if f == path or f.suffix.lower() in TABLE_SUFFIXES]
        if not files:
            raise UserError(f"{path} holds no table ({', '.join(TABLE_SUFFIXES)}).")
        self._tables = [read_table(file) for file in files]
        self._names = names
        refuse_pixel_counts(self._tables[0])
        self._locations = pd.concat(
            [read_locations(table, names) for table in self._tables], ignore_index=True
        )
        self._locations["sequence_id"] = _distinct_sequences(self._locations)
        check_city_spellings(self._locations["city"], str(path))
        if len(repeated := self._locations["image_id"][self._locations["image_id"].duplicated()]):
            raise UserError(
                f"The id {repeated.iloc[0]!r} is in more than one of {', '.join(f.name for f in files)}. "
                "To replace a table, give the new one the same file name."
            )

    def numeric_columns(self) -> list[str]:
        first = self._tables[0]
        standard = find_columns(first, self._names, ()).values()
        columns = [name for name in first.columns if name not in standard]
        return [name for name in columns if self.is_numeric(name)]

    def has(self, column: str) -> bool:
        return any(table.find(column) for table in self._tables)

    def is_numeric(self, column: str) -> bool:
        if not self.has(column):
            self._tables[0].require(column)
        return any(table.looks_numeric(name) for table in self._tables if (name := table.find(column)))

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        rows = self._locations.assign(described=True)
        image_hash = {"sha256": False} if self.has("sha256") else {}
        for name, numeric in {**outcomes, **image_hash}.items():
            rows[name] = self._column(name, numeric, optional=self.has(name))
        return rows.sort_values("image_id", ignore_index=True)

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        positions = pd.Index(self._locations["image_id"]).get_indexer(ids)
        columns = {name: self._column(name, True).to_numpy(dtype=np.float32)[positions] for name in names}
        return pd.DataFrame(columns, index=ids.index)

    def snapshot(self, folder: Path, cities: Collection[str]) -> None:
        for table in self._tables:
            name = table.path.name if table.path == self.path else table.path.relative_to(self.path)
            if table.path.suffix.lower() not in TABLE_SUFFIXES:
                name = f"{name}.csv"
            with atomic(folder / name) as draft:
                shutil.copyfile(table.path, draft)

    def _column(self, name: str, numeric: bool, *, optional: bool = False) -> pd.Series:
        """An `optional` column is empty for a table without it, such as a new city's without labels."""
        read, parts = Table.numbers if numeric else Table.classes, []
        for table in self._tables:
            if optional and not table.find(name):
                parts.append(pd.Series(index=table.cells.index, dtype=float if numeric else "str"))
            else:
                parts.append(read(table, table.require(name)))
        return pd.concat(parts, ignore_index=True)


def refuse_pixel_counts(table: Table) -> None:
    if all(table.find(name) for name in _PIXEL_COUNT_COLUMNS):
        raise UserError(
            f"{table.path} holds Global Streetscapes pixel counts, which give green view away. "
            "Use the folder that has the `instances` table."
        )


def _distinct_sequences(rows: pd.DataFrame) -> pd.Series:
    """An id that turns up more than a degree apart is not one drive: each city has numbered its own."""
    places = rows.groupby("sequence_id")[["lat", "lon"]]
    spans = (places.max() - places.min()).max(axis=1)
    reused = rows["sequence_id"].isin(spans.index[spans > 1])
    return rows["sequence_id"].mask(reused, rows["city"] + "/" + rows["sequence_id"])
