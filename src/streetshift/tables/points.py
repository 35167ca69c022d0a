"""Tables whose positions are shapes: GIS files, JSON records, and well-known text in a column."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from streetshift.errors import UserError

if TYPE_CHECKING:
    import geopandas as gpd

GIS_SUFFIXES = (".gpkg", ".geojson", ".shp")
# As GIS programs write a point, and as R does.
_WRITTEN_POINT = (
    r"^\s*(?:SRID=4326;)?\s*(?:(?:MULTI)?POINT\s*Z?M?|c)\s*"
    r"[(\s]+(?P<lon>[-+.\deE]+)[\s,]+(?P<lat>[-+.\deE]+)(?:\s+[-+.\deE]+)*\s*\)[)\s]*$"
)


def points_as_columns(places: "gpd.GeoDataFrame", origin: Path) -> pd.DataFrame:
    shapes = places.geometry.mask(places.geometry.is_empty)
    # GIS programs often store each point as a set of one.
    single = shapes.geom_type.isin(["Point", "MultiPoint"]) & (shapes.count_geometries() == 1)
    if not (single | shapes.isna()).all():
        raise UserError(f"{origin} holds shapes other than points; each row needs one position.")
    points = (shapes.to_crs(4326) if places.crs else shapes).get_geometry(0)
    return pd.DataFrame(places.select_dtypes(exclude="geometry")).assign(lat=points.y, lon=points.x)


def only_layer(location: Path | str, kind: str, origin: Path) -> str:
    """The file's layer of points or polygons. A project's GeoPackage often holds one of each."""
    import pyogrio  # Slow to import, and only GIS files need it.

    layers = {name: shapes for name, shapes in pyogrio.list_layers(location) if shapes}
    fitting = [name for name, shapes in layers.items() if kind in shapes.lower()] or list(layers)
    if len(fitting) != 1:
        names = f" ({', '.join(fitting)})" if fitting else ""
        raise UserError(
            f"{origin} has {len(fitting)} layers of shapes{names}. Save the one you mean on its own."
        )
    return str(fitting[0])


def read_gis(path: Path) -> pd.DataFrame:
    import geopandas as gpd

    try:
        return points_as_columns(
            gpd.read_file(path, layer=only_layer(path, "point", path), use_arrow=True), path
        )
    except RuntimeError as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def read_geoparquet(path: Path) -> pd.DataFrame:
    import geopandas as gpd

    try:
        cells = points_as_columns(gpd.read_parquet(path), path)
    except ValueError as error:
        raise UserError(f"{path} cannot be read as GeoParquet: {str(error).splitlines()[0]}") from error
    return cells.reset_index(drop=not any(cells.index.names))


def read_records(path: Path) -> pd.DataFrame:
    """A JSON list of objects, alone or inside an object, as Mapillary's tools and its API write them."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(content, dict) and content.get("type") == "FeatureCollection":
        return read_gis(path)
    lists = [
        part for part in (content.values() if isinstance(content, dict) else [content]) if _are_records(part)
    ]
    if len(lists) != 1:
        raise UserError(f"{path} holds {len(lists)} lists of records, not one. Save the rows as CSV.")
    # As objects, so that a gap does not turn long ids into rounded floats.
    cells = pd.DataFrame([dict(_fields(record)) for record in lists[0]], dtype=object)
    return cells.map(str, na_action="ignore").astype("str")


def _are_records(part: object) -> bool:
    return isinstance(part, list) and bool(part) and all(isinstance(item, dict) for item in part)


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """A GeoJSON point becomes `lat` and `lon`; under `computed_geometry`, `computed_lat` and so on."""
    for name, value in record.items():
        if isinstance(value, dict) and value.get("type") == "Point":
            stem = prefix + name.removesuffix("geometry")
            yield from zip((f"{stem}lon", f"{stem}lat"), value.get("coordinates") or (), strict=False)
        elif isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value


def written_points_column(head: pd.DataFrame) -> str | None:
    for name in head.select_dtypes("str"):
        first = head[name].first_valid_index()
        if first is not None and re.match(_WRITTEN_POINT, head.at[first, name], re.IGNORECASE):
            return str(name)
    return None


def read_written_points(cells: pd.Series, origin: Path) -> pd.DataFrame:
    """`lat` and `lon`."""
    points = cells.str.extract(_WRITTEN_POINT, flags=re.IGNORECASE).apply(pd.to_numeric, errors="coerce")
    others = cells[points.isna().any(axis=1)].dropna()
    if len(others := others[others.str.contains("(", regex=False)]):
        raise UserError(
            f"{origin}, column {cells.name!r}, data row {others.index[0]}: {others.iloc[0][:40]!r} is not a "
            "point in WGS 84; each row needs one position."
        )
    return points.astype(np.float64)
