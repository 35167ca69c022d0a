"""Writing polygons."""

from pathlib import Path

import geopandas as gpd
import pyogrio

from streetshift.runtime.files import atomic


def write_geopackage(path: Path, polygons: gpd.GeoDataFrame) -> None:
    # A GeoPackage records when it was written, which would give every run a new hash.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    with atomic(path) as draft:
        polygons.to_file(draft, layer=path.stem, index=False, promote_to_multi=True)
