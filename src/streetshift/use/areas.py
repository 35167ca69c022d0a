"""The user's own polygons, such as neighbourhoods."""

import re
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetshift.errors import UserError
from streetshift.spatial.areas import OUTSIDE, locate_points
from streetshift.tables.names import normal_name
from streetshift.tables.polygons import Layer, layer_of, one_shape_a_key, read_layer
from streetshift.tables.roles import is_row_number_name

Areas: TypeAlias = str | Path | gpd.GeoDataFrame
# About a kilometre: a river or a railway may lie between the pieces of a district.
_TOGETHER_DEGREES = 0.01


def refuse_name_without_areas(areas: Areas | None, name: str | None) -> None:
    if name and areas is None:
        raise UserError("--area-name is a column of the polygons in --areas, so give those too.")


def open_areas(areas: Areas, name: str | None) -> tuple[Layer, pd.Series]:
    """The layer, and each polygon's name: from the column `name`, one called so, or its row number."""
    layer = read_layer(Path(areas)) if isinstance(areas, str | Path) else layer_of(areas, Path("The areas"))
    column = layer.table.require(name) if name else layer.table.find("name")
    numbers = pd.Series(layer.shapes.index.astype("str"), index=layer.shapes.index)
    if column is None:
        return layer, numbers
    names = layer.table.text(column).fillna(numbers)
    # A code is given to one area only, wherever its pieces lie.
    return layer, names if _is_code(column) else _told_apart(names, layer, by_attributes=not name)


def given_names(names: pd.Series, layer: Layer, name: str | None) -> pd.Series:
    """Codes that are integers in the layer are so in a result too, so that the two merge."""
    codes = layer.table.cells[layer.table.require(name)] if name else None
    if codes is not None and codes.dtype.kind in "iu" and names.isin(codes.astype("str")).all():
        return names.astype(codes.dtype)
    return names


def _is_code(column: str) -> bool:
    return bool(re.search(r"(code|id|key)\d*$|^(cd|cod)", normal_name(column))) and not is_row_number_name(
        column
    )


def _told_apart(names: pd.Series, layer: Layer, *, by_attributes: bool) -> pd.Series:
    """Polygons of one name are pieces of one area if they lie together, and otherwise namesakes.

    A user who chose the column may mean to unite smaller areas, whose own codes differ.
    """
    texts = [
        column for column in layer.table.columns if _is_code(column) or not layer.table.looks_numeric(column)
    ]
    details = pd.DataFrame({column: layer.table.text(column).fillna("") for column in texts}, names.index)
    kinds = details.assign(**{"": names}).groupby([*texts, ""] if by_attributes else "").ngroup().to_numpy()
    repeated = np.flatnonzero(names.duplicated(keep=False))
    shapes = layer.shapes.to_numpy()[repeated]
    first, second = repeated[shapely.STRtree(shapes).query(shapes, "dwithin", _TOGETHER_DEGREES)]
    alike = kinds[first] == kinds[second]
    links = coo_array((np.ones(alike.sum()), (first[alike], second[alike])), shape=(len(names),) * 2)
    area = pd.Series(connected_components(links, directed=False)[1], index=names.index)
    namesakes = area.groupby(names).transform("nunique") > 1
    # The first attribute that differs between them says which is which, or else the row of each.
    suffix = pd.Series(names.index, index=names.index).groupby(area).transform("min").map("row {}".format)
    for column in reversed(texts):
        own = details[column].groupby(area).transform("first")
        distinct = own.groupby(names).transform("nunique") == area.groupby(names).transform("nunique")
        suffix = own.where(distinct & (own != ""), suffix)
    return names.mask(namesakes, names + " (" + suffix + ")")


def assign_areas(rows: pd.DataFrame, layer: Layer, names: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The name of the area that holds each row (missing if none does), and the areas' shapes by name."""
    shapes, _ = one_shape_a_key(names, layer.shapes)
    # Smallest first, so that a city's outline among its districts does not take their rows.
    overlap = len(shapely.STRtree(shapes).query(shapely.point_on_surface(shapes), "within")[0]) > len(shapes)
    shapes = shapes.iloc[np.argsort(shapely.area(shapes), kind="stable")] if overlap else shapes
    found = locate_points(rows["lat"], rows["lon"], shapes)
    if (found == OUTSIDE).all():
        raise UserError(f"No row lies inside {layer.table.path}. Are latitude and longitude swapped?")
    return pd.Series(shapes.index[found], index=rows.index, dtype="str").where(found != OUTSIDE), shapes
