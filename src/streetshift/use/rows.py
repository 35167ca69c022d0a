"""Tables on their way to a model, and results on their way back."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd

from streetshift.datasets.streetscapes import StreetscapesFolder
from streetshift.errors import UserError
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.settings.columns import AS_SAVED, Reading
from streetshift.settings.compute import Compute
from streetshift.tables.locations import read_found
from streetshift.tables.points import points_as_columns
from streetshift.tables.polygons import DRIVERS, write_features
from streetshift.tables.ranges import Scale, outcome_range
from streetshift.tables.roles import SPELLINGS, find_key, invented_ids
from streetshift.tables.table import Table, read_table
from streetshift.use.ids import with_text_ids

# A file, or a table that is already in memory.
Rows: TypeAlias = str | Path | pd.DataFrame
# Or several files.
Sources: TypeAlias = Rows | Iterable[str | Path]

AUTOMATIC = Compute(device="auto", precision="auto", workers=0)


def as_path(rows: Rows) -> Path | pd.DataFrame:
    return Path(rows).expanduser() if isinstance(rows, str | os.PathLike) else rows


def as_source(given: Sources) -> Path | pd.DataFrame | list[str]:
    if isinstance(given, str | os.PathLike | pd.DataFrame):
        return as_path(given)
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    if odd := [item for item in items if not isinstance(item, str | os.PathLike)]:
        raise UserError(f"Give a path, a list of paths or a DataFrame; found {type(odd[0]).__name__}.")
    if not items:
        raise UserError("The list of paths is empty.")
    return [os.fspath(item) for item in items]


def open_table(given: Sources, outcomes: Sequence[str] = (), reading: Reading = AS_SAVED) -> Table:
    """`outcomes` are the columns to read, besides features, from a Global Streetscapes folder."""
    rows = as_source(given)
    if isinstance(rows, list):
        return _stacked([open_table(path, outcomes, reading) for path in rows])
    name = rows if isinstance(rows, Path) else Path("The table")
    if isinstance(rows, Path) and rows.is_dir():
        folder = StreetscapesFolder(rows, reading)
        rows = folder.rows({outcome: folder.is_numeric(outcome) for outcome in outcomes}).query("described")
        rows = rows.join(folder.features(rows["image_id"], folder.numeric_columns()))
    elif isinstance(rows, Path):
        return read_table(rows, reading=reading)
    elif levels := [level for level in rows.index.names if level and level not in rows]:
        # An index may hold the ids, or the cities. The copy spares a warning about a fragmented frame.
        rows = rows.copy().reset_index(levels)
    if rows.columns.has_duplicates:
        raise UserError(f"{name} has two columns named {rows.columns[rows.columns.duplicated()][0]!r}.")
    if isinstance(rows, gpd.GeoDataFrame):
        rows = points_as_columns(rows, name)
    if rows.empty:
        raise UserError(f"{name} has no data rows.")
    return Table(name, rows.rename(columns=str).set_axis(pd.RangeIndex(1, len(rows) + 1)), reading=reading)


def _stacked(tables: list[Table]) -> Table:
    """Numbers are read as in one file, so files that may write them differently are not mixed."""
    first, last = tables[0], tables[-1]
    if len(tables) == 1:
        return first
    for table in tables[1:]:
        if (table.path.suffix.lower(), table.separator) != (first.path.suffix.lower(), first.separator):
            raise UserError(f"{first.path} and {table.path} differ in format. Save them alike.")
        if odd := sorted(set(table.columns) ^ set(first.columns)):
            raise UserError(f"Only one of {first.path} and {table.path} has the column {odd[0]!r}.")
    cells = pd.concat(table.cells for table in tables)
    name = Path(f"{first.path} to {last.path.name}")
    return replace(first, path=name, cells=cells.set_axis(pd.RangeIndex(1, len(cells) + 1)))


def locations(
    table: Table, key: str | None, *, need_positions: bool = False, measures: Collection[str] = ()
) -> pd.DataFrame:
    """The standard columns. Rows without cities are in one. `measures` are columns that name no place.

    Without a `key`, the ids are invented.
    """
    found = {name: table.find(*spellings) for name, spellings in SPELLINGS.items() if name != "year"}
    found["image_id"] = key
    if need_positions:
        found |= {name: table.require(*SPELLINGS[name]) for name in ("lat", "lon")}
    stand_ins = {"image_id": invented_ids(table.cells.index), "city": "all"}
    absent = {name: value for name, value in stand_ins.items() if not found[name]}
    cells = table.cells.drop(columns=[name for name in measures if name not in found.values()])
    if not key and (city := found["city"]):
        cells = cells.assign(**{city: table.text(city).fillna("(no city)")})
    own = {name: column or name for name, column in found.items() if column or name in absent}
    return read_found(replace(table, cells=cells.assign(**absent)), own)


def key_of(table: Table, measures: Collection[str]) -> str | None:
    """A path that recurs names a batch, or a panorama with several views, and is no key."""
    key = find_key(table, measures)
    if key and not table.find(*SPELLINGS["image_id"]) and not table.text(key).is_unique:
        return find_key(table, [*measures, key])
    return key


def with_points(rows: pd.DataFrame, given: object) -> gpd.GeoDataFrame:
    """`rows` are some of `open_table(given)`. They keep a DataFrame's index, so that they align with it.

    A column such as `area` becomes `area_`, which our readers take for the same name.
    """
    located = rows["lat"].notna() & rows["lon"].notna()
    points = gpd.GeoSeries.from_xy(rows["lon"], rows["lat"], crs=4326).where(located, None)
    placed = gpd.GeoDataFrame(rows.rename(columns=lambda x: x + "_" * _is_property(x)), geometry=points)
    if not isinstance(given, pd.DataFrame):
        return placed.reset_index(drop=True)
    # Unnamed, since a name that is also a column's cannot be merged on.
    return placed.set_axis(given.index[rows.index - 1].set_names([None] * given.index.nlevels))


def _is_property(name: str) -> bool:
    return isinstance(getattr(gpd.GeoDataFrame, name, None), property)


def score_range(table: Table, column: str, values: pd.Series) -> Scale:
    """The range of a column of scores. Their bounds, where the table has them, show more of it."""
    bounds = [table.numbers(name) for end in ("low", "high") if (name := table.find(f"{column}_{end}"))]
    own = outcome_range(values, table.range_of(column))
    wider = outcome_range(pd.concat([values, *bounds]), table.range_of(column))
    return own[0], wider[1] if np.isfinite(wider[1]) else own[1]


def check_format(out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet", *DRIVERS):
        raise UserError(f"--out must end in .csv, .parquet, .gpkg or .geojson, not {out.name!r}.")


def write_rows(out: Path, rows: gpd.GeoDataFrame) -> None:
    """In a file, `area_` is `area` again."""
    suffix, rows = out.suffix.lower(), with_text_ids(rows)
    stems = {name: name.removesuffix("_") for name in rows.columns}
    rows = rows.rename(columns={name: x for name, x in stems.items() if _is_property(x) and x not in rows})
    if suffix in DRIVERS:
        write_features(out, rows, use_arrow=True)
    else:
        (write_csv if suffix == ".csv" else write_parquet)(out, pd.DataFrame(rows.drop(columns="geometry")))
