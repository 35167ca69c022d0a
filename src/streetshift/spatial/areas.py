"""Points in polygons, and polygons as points. Coordinates are WGS 84 degrees."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from streetshift.runtime.progress import track
from streetshift.spatial.sphere import Floats, unit_vectors

OUTSIDE = -1

_POINTS_AT_ONCE = 100_000


def locate_points(lat: ArrayLike, lon: ArrayLike, polygons: ArrayLike) -> NDArray[np.int64]:
    """The position in `polygons` of the one that holds each point, or OUTSIDE.

    A point on a shared border, or in an overlap, is counted once: in the earliest polygon.
    """
    x, y = np.asarray(lon, dtype=float), np.asarray(lat, dtype=float)
    shapes: NDArray[Any] = np.asarray(polygons, dtype=object)
    if len(shapes) == 0:
        return np.full(len(x), OUTSIDE)
    tree = shapely.STRtree(shapes)
    # The tree's own predicates would prepare the points; it is the polygons that gain from it.
    shapely.prepare(shapes)
    west, south, east, north = shapely.total_bounds(shapes)
    nearby = np.flatnonzero((west <= x) & (x <= east) & (south <= y) & (y <= north))
    # From south to north, so that the few polygons in use at a time stay in the processor's cache.
    nearby = nearby[np.argsort(y[nearby])]
    batches = np.split(nearby, range(_POINTS_AT_ONCE, len(nearby), _POINTS_AT_ONCE))
    earliest = np.full(len(x), len(shapes))
    for batch in track(batches, "Locating images", len(batches)) if len(batches) > 1 else batches:
        member, polygon = tree.query(shapely.points(x[batch], y[batch]))
        point = batch[member]
        inside = shapely.intersects_xy(shapes[polygon], x[point], y[point])
        np.minimum.at(earliest, point[inside], polygon[inside])
    return np.where(earliest < len(shapes), earliest, OUTSIDE)


def centroids(polygons: ArrayLike) -> tuple[Floats, Floats]:
    """Latitudes and longitudes. Parts are averaged on the sphere, since the antimeridian may cut one."""
    shapes: NDArray[Any] = np.asarray(polygons, dtype=object)
    parts, owner = shapely.get_parts(shapes, return_index=True)
    lon, lat = shapely.get_coordinates(shapely.centroid(parts)).T
    weights = shapely.area(parts) * np.cos(np.radians(lat))
    totals = np.zeros((len(shapes), 3))
    np.add.at(totals, owner, unit_vectors(lat, lon) * weights[:, None])
    x, y, z = totals.T
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))
