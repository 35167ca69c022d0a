"""Placing points in polygons, beside GeoPandas' sjoin: a tenth of a large study, and all of it."""

import time
from collections.abc import Callable

import geopandas as gpd
import numpy as np
import shapely
from harness import compare, measure

from streetshift.spatial.areas import locate_points

SIZES = [(100_000, 3_000), (1_000_000, 30_000)]
TRACT_DEGREES = 0.002


def with_sjoin(lat: np.ndarray, lon: np.ndarray, tracts: np.ndarray) -> np.ndarray:
    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy(lon, lat))
    # `contains` prepares the polygons, and is the quickest way round.
    pairs = gpd.GeoDataFrame(geometry=tracts).sjoin(points, predicate="contains")
    found = np.full(len(points), -1)
    found[pairs["index_right"]] = pairs.index
    return found


def timed(locate: Callable[..., np.ndarray], points: int, polygons: int) -> tuple[float, np.ndarray]:
    """The town grows; its tracts, of about 40 corners, do not."""
    generator = np.random.default_rng(0)
    side = TRACT_DEGREES * polygons**0.5
    seeds = shapely.multipoints(generator.uniform(0, side, (polygons, 2)))
    cells = shapely.clip_by_rect(shapely.get_parts(shapely.voronoi_polygons(seeds)), 0, 0, side, side)
    tracts = shapely.segmentize(cells, TRACT_DEGREES / 10)
    lat, lon = generator.uniform(0, side, (2, points))
    start = time.perf_counter()
    found = locate(lat, lon, tracts)
    return time.perf_counter() - start, found


if __name__ == "__main__":
    for points, polygons in SIZES:
        ours, baseline = (measure(timed, locate, points, polygons) for locate in (locate_points, with_sjoin))
        agrees = np.array_equal(ours.answer, baseline.answer)
        compare(
            f"{points:,} points in {polygons:,} polygons", ours, baseline, "the same polygons", agrees=agrees
        )
