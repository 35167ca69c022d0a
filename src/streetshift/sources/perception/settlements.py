"""Cities for images that come with positions only."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from streetshift.spatial.sphere import EARTH_RADIUS_M, unit_vectors

# Wider than a harbour or a park, and well short of the way to the next surveyed city.
_GAP_M = 25_000
# Clustering cells in place of images keeps the neighbour graph small.
_CELL_DEGREES = 0.05


def name_settlements(lat: pd.Series, lon: pd.Series, known: pd.Series) -> pd.Series:
    """Cluster positions. A cluster takes the commonest `known` name in it, or else that of its centre."""
    places = pd.DataFrame({"lat": lat, "lon": lon, "known": known}).dropna(subset=["lat", "lon"])
    cities = pd.Series(None, index=lat.index, dtype="str")
    if places.empty:
        return cities
    rounded = np.round(places[["lat", "lon"]].to_numpy() / _CELL_DEGREES) * _CELL_DEGREES
    cells, cell_of = np.unique(rounded, axis=0, return_inverse=True)
    tree = KDTree(unit_vectors(cells[:, 0], cells[:, 1]))
    _, cluster_of = connected_components(tree.sparse_distance_matrix(tree, _GAP_M / EARTH_RADIUS_M))
    for _, members in places.groupby(cluster_of[cell_of]):
        names = members["known"].mode()
        cities[members.index] = names[0] if len(names) else _centre(members)
    return cities


def _centre(members: pd.DataFrame) -> str:
    lat, lon = members["lat"].median(), members["lon"].median()
    return f"{abs(lat):.1f}{'N' if lat >= 0 else 'S'} {abs(lon):.1f}{'E' if lon >= 0 else 'W'}"
