"""Tables in and out of the commands that use a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.files import write_csv, write_parquet
from streetshift.settings.columns import Columns
from streetshift.sources.locations import SPELLINGS, read_locations
from streetshift.sources.polygons_output import DRIVERS, write_features
from streetshift.sources.streetscapes import StreetscapesFolder
from streetshift.sources.table_formats import points_as_columns
from streetshift.sources.tables import Table, read_table

# A file, or a table that is already in memory.
Rows: TypeAlias = str | Path | pd.DataFrame

_USUAL_NAMES = Columns(**dict.fromkeys(Columns.model_fields))


def as_path(rows: Rows) -> Path | pd.DataFrame:
    return Path(rows) if isinstance(rows, str) else rows


def open_table(rows: Rows, outcomes: Sequence[str] = ()) -> Table:
    """`outcomes` are the columns to read, besides features, if `rows` is a Global Streetscapes folder."""
    rows = as_path(rows)
    name = rows if isinstance(rows, Path) else Path("The table")
    if isinstance(rows, Path) and rows.is_dir():
        folder = StreetscapesFolder(rows)
        rows = folder.rows({outcome: folder.is_numeric(outcome) for outcome in outcomes}).query("described")
        rows = rows.join(folder.features(rows["image_id"], folder.numeric_columns()))
    elif isinstance(rows, Path) and rows.suffix.lower() in DRIVERS and rows.is_file():
        try:
            rows = gpd.read_file(rows, use_arrow=True)
        except RuntimeError as error:
            raise UserError(f"{name} cannot be read: {error}") from error
    elif isinstance(rows, Path):
        return read_table(rows)
    if isinstance(rows, gpd.GeoDataFrame):
        rows = points_as_columns(rows, name)
    if rows.empty:
        raise UserError(f"{name} has no data rows.")
    return Table(name, rows.rename(columns=str).set_axis(pd.RangeIndex(1, len(rows) + 1)))


def locations(table: Table, *, need_positions: bool = False) -> pd.DataFrame:
    """The standard columns. Without ids, rows are numbered; without cities, they are in one."""
    stand_ins = {"image_id": table.cells.index.astype("str"), "city": "all"}
    unused = [name for name in [table.find("year")] if name]
    absent = {name: value for name, value in stand_ins.items() if not table.find(*SPELLINGS[name])}
    return read_locations(
        Table(table.path, table.cells.drop(columns=unused).assign(**absent)),
        _USUAL_NAMES,
        need_positions=need_positions,
    )


def with_points(rows: pd.DataFrame) -> gpd.GeoDataFrame:
    located = rows["lat"].notna() & rows["lon"].notna()
    points = gpd.GeoSeries.from_xy(rows["lon"], rows["lat"], crs=4326).where(located, None)
    return gpd.GeoDataFrame(rows, geometry=points).reset_index(drop=True)


def check_output(out: Path, *inputs: Path) -> None:
    """Called before the work, so that a mistake costs no time."""
    if out.suffix.lower() not in (".csv", ".parquet", *DRIVERS):
        raise UserError(f"--out must end in .csv, .parquet, .gpkg or .geojson, not {out.name!r}.")
    if out.is_dir() or any(out.resolve() == path.resolve() for path in inputs):
        raise UserError(f"--out {out} would replace an input or a folder. Choose another name.")
    # People keep whole projects in one GeoPackage.
    if out.suffix.lower() == ".gpkg" and out.exists() and set(gpd.list_layers(out)["name"]) - {out.stem}:
        raise UserError(f"{out} holds other layers, which would be lost. Choose another name.")


def check_new(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists, and is never overwritten. Choose another --out.")


def write_rows(out: Path, rows: gpd.GeoDataFrame) -> None:
    suffix = out.suffix.lower()
    if suffix in DRIVERS:
        write_features(out, rows, use_arrow=True)
    else:
        (write_csv if suffix == ".csv" else write_parquet)(out, pd.DataFrame(rows.drop(columns="geometry")))
