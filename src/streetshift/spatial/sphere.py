"""Distances and square blocks on the sphere. Unit vectors have no seam at the antimeridian or the poles."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

EARTH_RADIUS_M = 6_371_008.8
# Of latitude, to the nearest metre.
METRES_A_DEGREE = round(EARTH_RADIUS_M * np.pi / 180)
_SMALLEST_CUBE = 50 / EARTH_RADIUS_M

Floats = NDArray[np.float64]


def unit_vectors(lat: ArrayLike, lon: ArrayLike) -> Floats:
    phi, lam = np.radians(np.asarray(lat, dtype=float)), np.radians(np.asarray(lon, dtype=float))
    radius = np.cos(phi)
    return np.column_stack([radius * np.cos(lam), radius * np.sin(lam), np.sin(phi)])


def metres_apart(rows: pd.DataFrame, others: pd.DataFrame) -> pd.Series:
    """The chord from each row's position to its counterpart's, missing where either has none."""
    chords = unit_vectors(rows["lat"], rows["lon"]) - unit_vectors(others["lat"], others["lon"])
    return pd.Series(EARTH_RADIUS_M * np.linalg.norm(chords, axis=1), index=rows.index)


def local_metres(points: Floats) -> tuple[Floats, Floats]:
    """Metres east and north on the plane that touches the globe at the points' median."""
    x, y, z = np.median(points, axis=0)
    phi, lam = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
    east = np.array([-np.sin(lam), np.cos(lam), 0.0])
    north = np.array([-np.sin(phi) * np.cos(lam), -np.sin(phi) * np.sin(lam), np.cos(phi)])
    return EARTH_RADIUS_M * (points * east).sum(axis=1), EARTH_RADIUS_M * (points * north).sum(axis=1)


def within_distance(points: Floats, others: Floats, metres: float) -> NDArray[np.bool_]:
    """Which points have one of `others` at a great-circle distance of `metres` or less."""
    # The tree's bound is exclusive; the extra millimetre also absorbs rounding.
    chord = 2 * np.sin(min((metres + 1e-3) / (2 * EARTH_RADIUS_M), np.pi / 2))
    within = np.zeros(len(points), dtype=bool)
    # Only rows along a boundary can be that close, and a grid finds them for less than a tree of all costs.
    side = max(chord * 1.001, _SMALLEST_CUBE)
    (own, cubes), (theirs, other_cubes) = _cubes(points, side), _cubes(others, side)
    near = np.flatnonzero(_has_neighbour(cubes, other_cubes, 1.5, np.inf)[own])
    nearby = others[_has_neighbour(other_cubes, cubes, 1.5, np.inf)[theirs]]
    within[near] = _has_neighbour(points[near], nearby, chord, 2)
    return within


def _cubes(points: Floats, side: float) -> tuple[NDArray[np.intp], Floats]:
    """The number of each point's cube, and the cubes' places on the grid."""
    shape = (int(2 / side) + 2,) * 3
    keys = np.ravel_multi_index([((axis + 1) / side).astype(np.intp) for axis in points.T], shape)
    numbers, distinct = pd.factorize(keys)
    return numbers, np.column_stack(np.unravel_index(distinct, shape)).astype(float)


def _has_neighbour(points: Floats, others: Floats, bound: float, norm: float) -> NDArray[np.bool_]:
    from scipy.spatial import KDTree  # Slow to import, and only a buffer needs it.

    tree = KDTree(others, balanced_tree=False)
    return np.asarray(np.isfinite(tree.query(points, p=norm, distance_upper_bound=bound, workers=-1)[0]))


def spatial_blocks(places: pd.DataFrame, block_m: float) -> NDArray[np.intp]:
    """The number of each row's block, on a grid that starts at the south-western edge of the rows."""
    metres = np.column_stack(local_metres(unit_vectors(places["lat"], places["lon"])))
    columns, rows = ((metres - metres.min(axis=0)) // block_m).astype(np.int64).T
    return np.unique(columns * (rows.max() + 1) + rows, return_inverse=True)[1]


def block_numbers(rows: pd.DataFrame, block_m: float) -> NDArray[np.int64]:
    """Blocks over several cities. A row without a position joins its `sequence_id`, or else stands alone."""
    located = rows[["lat", "lon"]].notna().all(axis=1).to_numpy()
    sequences = pd.factorize(rows["sequence_id"], sort=True)[0]
    numbers = np.where(sequences >= 0, sequences, -1 - np.arange(len(rows)))
    for members in rows.groupby("city").indices.values():
        if len(members := members[located[members]]):
            numbers[members] = spatial_blocks(rows.iloc[members], block_m)
    return np.asarray(rows.groupby([rows["city"], located, numbers]).ngroup(), dtype=np.int64)
