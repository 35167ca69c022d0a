"""Writing features through GDAL."""

import io
from pathlib import Path

import geopandas as gpd
import pyogrio

from streetshift.runtime.files import write_bytes

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}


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
