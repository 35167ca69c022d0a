"""Geometry on the sphere. Unit vectors have no seam at the antimeridian and no trouble near the poles."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

EARTH_RADIUS_M = 6_371_008.8

Floats = NDArray[np.float64]


def unit_vectors(lat: ArrayLike, lon: ArrayLike) -> Floats:
    phi, lam = np.radians(np.asarray(lat, dtype=float)), np.radians(np.asarray(lon, dtype=float))
    return np.column_stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])


def local_metres(points: Floats) -> tuple[Floats, Floats]:
    """Metres east and north on the plane that touches the globe at the points' median."""
    x, y, z = np.median(points, axis=0)
    phi, lam = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
    east = np.array([-np.sin(lam), np.cos(lam), 0.0])
    north = np.array([-np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)])
    return EARTH_RADIUS_M * (points * east).sum(axis=1), EARTH_RADIUS_M * (points * north).sum(axis=1)


def within_distance(points: Floats, others: Floats, metres: float) -> NDArray[np.bool_]:
    """Which points have one of `others` at a great-circle distance of `metres` or less."""
    if len(points) == 0 or len(others) == 0:
        return np.zeros(len(points), dtype=bool)
    # The tree's bound is exclusive; the extra millimetre also absorbs rounding.
    chord = 2 * np.sin((metres + 1e-3) / (2 * EARTH_RADIUS_M))
    distance, _ = KDTree(others, balanced_tree=False).query(points, distance_upper_bound=chord, workers=-1)
    return np.asarray(np.isfinite(distance))
