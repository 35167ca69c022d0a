"""Means of a score by hexagon, or by the user's polygons."""

from collections.abc import Mapping

import geopandas as gpd
import h3
import numpy as np
import pandas as pd
import shapely
from scipy.special import stdtrit

from streetshift.errors import UserError
from streetshift.settings.columns import Range, Reading
from streetshift.spatial.sphere import block_numbers
from streetshift.tables.intake import check_reading
from streetshift.tables.ranges import Scale
from streetshift.tables.roles import ROLES, SPELLINGS
from streetshift.tables.table import Table
from streetshift.use.areas import Areas, assign_areas, given_names, open_areas, refuse_name_without_areas
from streetshift.use.display import explains_options
from streetshift.use.rows import Sources, locations, open_table, score_range

MOST_CELLS = 50_000

# Photos this close mostly show the same street, and count as one observation.
_BLOCK_M = 50


@explains_options
def map_means(
    table: Sources,
    column: str | None = None,
    areas: Areas | None = None,
    area_name: str | None = None,
    resolution: int = 9,
    share_of: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
) -> gpd.GeoDataFrame:
    """One row a cell: `area_name`, `outcome`, `images`, `blocks`, `mean`, and its 95% `low` and `high`.

    The interval is for which places were photographed. It does not include the model's own error.
    For a column of classes, the mean is the share of the class `share_of`.
    `attrs["left_out"]` counts the rows that lack a position, a value or an area.
    """
    refuse_name_without_areas(areas, area_name)
    cells = open_table(table, reading=Reading.of(columns, ranges))
    check_reading(cells.reading, ROLES, cells.columns, cells.path)
    column = cells.require(column, fix="Correct --column.") if column else _first_outcome(cells)
    outcome, values, possible = _values(cells, column, share_of)
    rows = locations(cells, key=None, need_positions=True, measures=[column]).assign(value=values)
    if flag := cells.find("applicable"):
        rows["applicable"] = cells.numbers(flag)
    rows = rows.dropna(subset=["lat", "lon", "value"])
    if rows.empty:
        raise UserError(f"{cells.path} has no row with both a position and a value of {outcome}.")
    if areas is not None:
        layer, names = open_areas(areas, area_name)
        rows["area"], shapes = assign_areas(rows, layer, names)
    elif not 0 <= resolution <= 15:
        raise UserError(f"--resolution must be from 0 to 15, not {resolution}.")
    else:
        rows["area"] = [
            h3.latlng_to_cell(lat, lon, resolution) for lat, lon in zip(rows["lat"], rows["lon"], strict=True)
        ]
    if (count := rows["area"].nunique()) > MOST_CELLS:
        raise UserError(f"That makes {count:,} cells; the limit is {MOST_CELLS:,}. Use larger ones.")

    means = _means(rows.assign(block=block_numbers(rows, _BLOCK_M)).dropna(subset="area"))
    if cells.find(*SPELLINGS["city"]):
        commonest = rows.groupby(["area", "city"]).size().sort_values(kind="stable").reset_index("city")
        means["city"] = commonest["city"].groupby("area").last()
    means[["low", "high"]] = means[["low", "high"]].clip(*possible)
    # As a column, `area` would be hidden by the GeoDataFrame's own.
    means = means.reset_index(names="area_name")
    if areas is None:
        geometry = list(map(_hexagon, means["area_name"]))
    else:
        geometry = list(shapes[means["area_name"]])
        means["area_name"] = given_names(means["area_name"], layer, area_name)
    means.insert(1, "outcome", outcome)
    if (mark := cells.find("data")) and (cells.text(mark) == "synthetic").any():
        means["data"] = "synthetic"
    mapped = gpd.GeoDataFrame(means, geometry=geometry, crs=4326)
    mapped.attrs["left_out"] = len(cells.cells) - int(means["images"].sum())
    return mapped


def _first_outcome(table: Table) -> str:
    for name in table.columns:
        if any(f"{name.removesuffix('_')}_{end}" in table.columns for end in ("low", "set")):
            return name
    raise UserError(f"Say which column of {table.path} to map, with --column.")


def _values(table: Table, column: str, share_of: str | None) -> tuple[str, pd.Series, Scale]:
    """What to call the outcome, each row's number, and the range that a mean can have."""
    if share_of is None and not table.holds_classes(column):
        values = table.measures(column)
        return column.removesuffix("_"), values, score_range(table, column, values)
    classes = table.classes(column)
    names = {name.casefold(): name for name in sorted(classes.dropna().unique())}
    if (chosen := names.get((share_of or "").casefold())) is None:
        shown = ", ".join(list(names.values())[:12])
        measure = " If it is a measure, give its --range." * table.looks_numeric(column)
        raise UserError(f"{column!r} holds classes. Choose one to map, with --share-of: {shown}.{measure}")
    return f"share of {chosen} in {column}", (classes == chosen).astype(float).where(classes.notna()), (0, 1)


def _means(rows: pd.DataFrame) -> pd.DataFrame:
    """A t interval with cluster-robust error: a bootstrap of so few blocks would be too narrow."""
    by_area = rows.groupby("area")
    means = by_area.agg(images=("value", "size"), blocks=("block", "nunique"), mean=("value", "mean"))
    deviations = (
        (rows["value"] - by_area["value"].transform("mean")).groupby([rows["area"], rows["block"]]).sum()
    )
    freedom = (means["blocks"] - 1).replace(0, np.nan)
    error = np.sqrt((deviations**2).groupby("area").sum() * means["blocks"] / freedom) / means["images"]
    # Blocks that all agree, as a few often do on a class, do not show that the mean is certain.
    margin = stdtrit(freedom, 0.975) * error.where(by_area["value"].nunique() > 1)
    means = means.assign(low=means["mean"] - margin, high=means["mean"] + margin)
    return means.assign(applicable_share=by_area["applicable"].mean()) if "applicable" in rows else means


def _hexagon(cell: str) -> shapely.Polygon:
    lat, lon = np.array(h3.cell_to_boundary(cell)).T
    # One that the antimeridian cuts is kept whole, and reaches a little past 180.
    return shapely.Polygon(np.column_stack([np.unwrap(lon, period=360), lat]))
