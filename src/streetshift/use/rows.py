"""Tables in and out of the commands that use a model."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd

from streetshift.datasets.streetscapes import StreetscapesFolder
from streetshift.errors import UserError
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.settings.columns import AS_SAVED, EVERY_COLUMN, Reading
from streetshift.tables.locations import read_found
from streetshift.tables.names import matching
from streetshift.tables.points import points_as_columns
from streetshift.tables.polygons import DRIVERS, write_features
from streetshift.tables.ranges import Scale, outcome_range
from streetshift.tables.roles import SPELLINGS, find_key, invented_ids
from streetshift.tables.table import Table, read_table

# A file, or a table that is already in memory.
Rows: TypeAlias = str | Path | pd.DataFrame


def as_path(rows: Rows) -> Path | pd.DataFrame:
    return Path(rows) if isinstance(rows, str) else rows


def open_table(rows: Rows, outcomes: Sequence[str] = (), reading: Reading = AS_SAVED) -> Table:
    """`outcomes` are the columns to read, besides features, if `rows` is a Global Streetscapes folder."""
    rows = as_path(rows)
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


def locations(
    table: Table, *, need_positions: bool = False, keyed: bool = True, measures: Collection[str] = ()
) -> pd.DataFrame:
    """The standard columns. Rows without cities are in one. `measures` are columns that are no key.

    Without a key, or unless `keyed`, the ids are invented.
    """
    found = {name: table.find(*spellings) for name, spellings in SPELLINGS.items() if name != "year"}
    found["image_id"] = key_of(table, measures) if keyed else None
    if need_positions:
        found |= {name: table.require(*SPELLINGS[name]) for name in ("lat", "lon")}
    stand_ins = {"image_id": invented_ids(table.cells.index), "city": "all"}
    absent = {name: value for name, value in stand_ins.items() if not found[name]}
    cells = table.cells.drop(columns=[name for name in measures if name not in found.values()])
    if not keyed and (city := found["city"]):
        cells = cells.assign(**{city: table.text(city).fillna("(no city)")})
    own = {name: column or name for name, column in found.items() if column or name in absent}
    return read_found(replace(table, cells=cells.assign(**absent)), own)


def key_of(table: Table, measures: Collection[str]) -> str | None:
    """A path that recurs names a batch, or a panorama with several views, and is no key."""
    key = find_key(table, measures)
    if key and not table.find(*SPELLINGS["image_id"]) and not table.text(key).is_unique:
        return find_key(table, [*measures, key])
    return key


def refuse_unknown_ranges(ranges: Collection[str], names: Iterable[str]) -> None:
    """A misspelt column in --range would otherwise do nothing."""
    known = list(names)
    for name in ranges:
        if name != EVERY_COLUMN and not matching([name], known):
            raise UserError(f"--range {name}: there is no such column.")


def with_points(rows: pd.DataFrame, given: Rows) -> gpd.GeoDataFrame:
    """`rows` are some of `open_table(given)`. They keep a DataFrame's index, so that they align with it."""
    located = rows["lat"].notna() & rows["lon"].notna()
    points = gpd.GeoSeries.from_xy(rows["lon"], rows["lat"], crs=4326).where(located, None)
    placed = gpd.GeoDataFrame(rows, geometry=points)
    if not isinstance(given, pd.DataFrame):
        return placed.reset_index(drop=True)
    # Unnamed, since a name that is also a column's cannot be merged on.
    return placed.set_axis(given.index[rows.index - 1].set_names([None] * given.index.nlevels))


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
    suffix = out.suffix.lower()
    if suffix in DRIVERS:
        write_features(out, rows, use_arrow=True)
    else:
        (write_csv if suffix == ".csv" else write_parquet)(out, pd.DataFrame(rows.drop(columns="geometry")))
