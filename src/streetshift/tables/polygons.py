"""Polygon files (GeoPackage, GeoJSON, GeoParquet and shapefiles, zipped or not), and writing features."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from shapely.affinity import translate

from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.tables.archives import only_member
from streetshift.tables.formats import PARQUET_SUFFIXES
from streetshift.tables.points import only_layer
from streetshift.tables.table import Table

POLYGON_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".zip", *PARQUET_SUFFIXES)
DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}

Shapes = NDArray[Any]


@dataclass(frozen=True)
class Layer:
    """A file's attributes and, row for row, its shapes in WGS 84."""

    table: Table
    shapes: pd.Series


def read_layer(path: Path) -> Layer:
    return layer_of(_read_frame(path), path)


def layer_of(frame: gpd.GeoDataFrame, path: Path) -> Layer:
    if frame.empty:
        raise UserError(f"{path} holds no polygons.")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    wrong = ~frame.geom_type.isin(["Polygon", "MultiPolygon", "GeometryCollection"])
    if wrong.any():
        found = frame.geom_type.fillna("no shape")[wrong].iloc[0]
        raise UserError(f"{path}, data row {wrong.idxmax()}: found {found} where a polygon is needed.")
    if frame.crs is None:
        raise UserError(f"{path} does not say its coordinate system. Assign one (for a shapefile, a .prj).")
    shapes = frame.geometry.to_crs("EPSG:4326").force_2d()
    if not (np.abs(shapes.total_bounds) <= [360, 90, 360, 90]).all():
        raise UserError(f"{path} says it is in {frame.crs.name}, but its coordinates are not. Correct that.")
    attributes = pd.DataFrame(frame.select_dtypes(exclude="geometry"))
    return Layer(Table(path, attributes), pd.Series(_within_180(shapes.to_numpy()), index=frame.index))


def _within_180(shapes: Shapes) -> Shapes:
    """A shape that runs on past the antimeridian is cut there, and its far part moved round the globe."""
    shapes = shapes.copy()
    for place in np.flatnonzero(np.abs(shapely.bounds(shapes)[:, ::2]).max(axis=1) > 180):
        whole = shapely.make_valid(shapes[place], method="structure")
        turned = [translate(whole, turn) for turn in (-360, 0, 360)]
        shapes[place] = shapely.union_all(shapely.intersection(turned, shapely.box(-180, -90, 180, 90)))
    return shapes


def _read_frame(path: Path) -> gpd.GeoDataFrame:
    if not path.is_file():
        raise UserError(f"{path} is not a file.")
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return gpd.read_parquet(path)
        zipped = path.suffix.lower() == ".zip"
        location = f"/vsizip/{path.as_posix()}/{only_member(path, '.shp').filename}" if zipped else path
        return gpd.read_file(location, layer=only_layer(location, "polygon", path), on_invalid="fix")
    except (DataSourceError, DataLayerError, ValueError) as error:
        raise UserError(f"{path} cannot be read as polygons: {str(error).splitlines()[0]}") from error


def one_shape_a_key(keys: pd.Series, shapes: pd.Series) -> tuple[pd.Series, dict[str, int]]:
    """Valid shapes by sorted key, the pieces of a repeated key united; and counts of what was mended."""
    pieces = shapes.to_numpy(copy=True)
    invalid = ~shapely.is_valid(pieces)
    # "structure" keeps what a self-overlapping ring covers twice; the default would make it a hole.
    pieces[invalid] = shapely.make_valid(pieces[invalid], method="structure", keep_collapsed=False)
    parts, owner = shapely.get_parts(pieces, return_index=True)
    has_area = shapely.area(parts) > 0
    by_key = pd.Series(parts[has_area], index=keys.to_numpy()[owner[has_area]], dtype=object)
    several = by_key.index.duplicated(keep=False)
    united = {key: _unite(group.to_numpy()) for key, group in by_key[several].groupby(level=0)}
    merged = pd.concat([by_key[~several], pd.Series(united, dtype=object)]).sort_index()
    return merged, {
        "invalid_polygons_repaired": int(invalid.sum()),
        "repeated_keys_united": int(keys[keys.duplicated()].nunique()),
        "keys_without_area_dropped": int(keys.nunique() - len(merged)),
    }


def _unite(parts: Shapes) -> Any:
    # In a fixed order and normal form, so that the order of rows in the file changes no byte.
    return shapely.normalize(shapely.union_all(sorted(parts, key=shapely.to_wkb)))


def write_features(path: Path, features: gpd.GeoDataFrame, **options: bool) -> None:
    # A GeoPackage records when it was written, which would give every run a new hash.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    buffer = io.BytesIO()
    driver = DRIVERS[path.suffix.lower()]
    # A GeoPackage numbers its features in a column of this name, unless told another.
    taken = driver == "GPKG" and "fid" in map(str.lower, features.columns)
    numbering = {"FID": "feature_number"} if taken else {}
    features.to_file(buffer, driver=driver, layer=path.stem, index=False, **options, **numbering)
    write_bytes(path, buffer.getvalue())


def write_geopackage(path: Path, polygons: gpd.GeoDataFrame) -> None:
    write_features(path, polygons, promote_to_multi=True)
