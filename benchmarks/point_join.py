"""CPU time of placing points in polygons, at a tenth of a large study and at its whole size.

Run: python benchmarks/point_join.py
"""

import time

import numpy as np
import shapely

from streetshift.spatial.areas import OUTSIDE, locate_points

SIZES = [(100_000, 3_000), (1_000_000, 30_000)]
TRACT_DEGREES = 0.002
REPEATS = 3


def cpu_seconds(points: int, polygons: int) -> tuple[float, float]:
    """The best time, and the polygons' mean number of corners. The town grows; its tracts do not."""
    generator = np.random.default_rng(0)
    side = TRACT_DEGREES * polygons**0.5
    seeds = shapely.multipoints(generator.uniform(0, side, (polygons, 2)))
    cells = shapely.get_parts(shapely.voronoi_polygons(seeds))
    clipped = shapely.clip_by_rect(cells, 0, 0, side, side)
    lat, lon = generator.uniform(0, side, (2, points))
    times = []
    for _ in range(REPEATS):
        # New objects each time, so that preparing them is timed too.
        tracts = shapely.segmentize(clipped, TRACT_DEGREES / 10)
        start = time.process_time()
        found = locate_points(lat, lon, tracts)
        times.append(time.process_time() - start)
        assert (found != OUTSIDE).all()
    return min(times), float(shapely.get_num_coordinates(tracts).mean())


if __name__ == "__main__":
    results = [cpu_seconds(*size) for size in SIZES]
    for (points, polygons), (seconds, corners) in zip(SIZES, results, strict=True):
        print(f"{points:>9,} points, {polygons:>6,} polygons of {corners:.0f} corners: {seconds:.2f} CPU s")
    print(f"Ten times the size takes {results[1][0] / results[0][0]:.1f} times as long.")
