"""The user's own polygons, such as neighbourhoods."""

from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.polygons import Layer, layer_of, one_shape_a_key, read_layer
from streetshift.spatial.areas import OUTSIDE, locate_points

Areas: TypeAlias = str | Path | gpd.GeoDataFrame


def refuse_name_without_areas(areas: Areas | None, name: str | None) -> None:
    if name and areas is None:
        raise UserError("--area-name is a column of the polygons in --areas, so give those too.")


def open_areas(areas: Areas, name: str | None) -> tuple[Layer, pd.Series]:
    """The layer, and each polygon's name: from the column `name`, one called so, or its row number."""
    layer = read_layer(Path(areas)) if isinstance(areas, str | Path) else layer_of(areas, Path("The areas"))
    column = layer.table.require(name) if name else layer.table.find("name")
    numbers = pd.Series(layer.shapes.index.astype("str"), index=layer.shapes.index)
    return layer, layer.table.text(column).fillna(numbers) if column else numbers


def assign_areas(rows: pd.DataFrame, layer: Layer, names: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The name of the area that holds each row (missing if none does), and the areas' shapes by name."""
    shapes, _ = one_shape_a_key(names, layer.shapes)
    found = locate_points(rows["lat"], rows["lon"], shapes)
    if (found == OUTSIDE).all():
        raise UserError(f"No row lies inside {layer.table.path}. Are latitude and longitude swapped?")
    return pd.Series(shapes.index[found], index=rows.index, dtype="str").where(found != OUTSIDE), shapes
