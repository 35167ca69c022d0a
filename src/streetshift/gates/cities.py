"""Two names for one city, which would let a city that was trained on be scored as unseen."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetshift.spatial.sphere import EARTH_RADIUS_M, Floats, local_metres, unit_vectors
from streetshift.tables.names import place_key

_SAME_SPOT_M = 3
_TOUCHING_M = 5000
# Rows come in dense strings along streets, so a city's ground is judged by one row from each cell of a grid.
_CELLS_ACROSS = 30
_MOST_ROWS = 20_000
_NEIGHBOURS = 10
_FACTS = ("among_another_city", "at_the_same_spots", "named_after_a_neighbour")


def city_overlap(rows: pd.DataFrame) -> pd.DataFrame:
    """One fact for each city and each other city near it, from `city`, `lat` and `lon`."""
    located = rows[["city", "lat", "lon"]].dropna().groupby("city", observed=True)
    cities = [
        _City(str(name), EARTH_RADIUS_M * unit_vectors(own["lat"], own["lon"])) for name, own in located
    ]
    facts = [
        (f"{city.name!r} and {other.name!r}", *_overlap(city, other))
        for city, other in permutations(cities, 2)
        if (city.box[0] - other.box[1] <= _TOUCHING_M).all()
        and (other.box[0] - city.box[1] <= _TOUCHING_M).all()
    ]
    return pd.DataFrame(facts or [("no two cities are near", 0.0, 0.0, False)], columns=["subject", *_FACTS])


def is_qualified(name: str, plain: str) -> bool:
    """As "Berlin, Germany" and "Berlin (east)" are of Berlin, but not "East Berlin" or "Berlin Heights"."""
    return place_key(re.split(r"[,(/;]|\s[-\u2013]\s", name)[0]) == place_key(plain)


@dataclass(frozen=True)
class _City:
    name: str
    # From the centre of the earth.
    metres: Floats

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        return self.metres.min(axis=0), self.metres.max(axis=0)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.metres, balanced_tree=False)

    @cached_property
    def sample(self) -> Floats:
        return self.metres[:: -(-len(self.metres) // _MOST_ROWS)]

    @cached_property
    def ground(self) -> tuple[Floats, Floats]:
        """Evenly spread rows, and how far each is from its neighbours among them."""
        across = np.linalg.norm(np.ptp(np.quantile(self.sample, [0.05, 0.95], axis=0), axis=0))
        cells = self.sample // max(float(across) / _CELLS_ACROSS, _SAME_SPOT_M)
        points = self.sample[np.unique(cells, axis=0, return_index=True)[1]]
        spacing = KDTree(points).query(points, k=[_NEIGHBOURS // 2 + 1])[0][:, 0]
        # A lone row far out has no neighbours to speak of, and would reach across any border.
        return points, np.minimum(np.nan_to_num(spacing, posinf=0), 2 * np.median(spacing))


def _overlap(city: _City, other: _City) -> tuple[float, float, bool]:
    same_spots = np.isfinite(other.tree.query(city.sample, distance_upper_bound=_SAME_SPOT_M)[0])
    qualified = is_qualified(city.name, other.name)
    touching = other.tree.query(city.ground[0])[0].min() <= _TOUCHING_M
    return _share_among(city, other), float(same_spots.mean()), bool(qualified and touching)


def _share_among(city: _City, other: _City) -> float:
    """How much of the city's ground has the other's rows on every side. Along a border they lie on one.

    An enclave is surrounded too, but from afar, and does not surround the other in turn.
    """
    points, spacing = city.ground
    is_close = other.tree.query(points)[0] <= spacing
    closely = (is_close & _surrounded(city, other, _NEIGHBOURS)).mean()
    # A few separate drives are seldom close to each other, but still interleave.
    mutually = min(_surrounded(*pair, 4 * _NEIGHBOURS).mean() for pair in ((city, other), (other, city)))
    return float(max(closely, mutually))


def _surrounded(city: _City, other: _City, count: int) -> NDArray[np.bool_]:
    """Whether the `count` nearest points of the other's ground leave no half of the horizon open."""
    points, theirs = city.ground[0], other.ground[0]
    nearest = KDTree(theirs).query(points, k=list(range(1, min(count, len(theirs)) + 1)))[1]
    east, north = local_metres(np.concatenate([points, theirs]) / EARTH_RADIUS_M)
    own, their = np.split(east + 1j * north, [len(points)])
    bearings = np.sort(np.angle(their[nearest] - own[:, None]), axis=1)
    return np.asarray(np.diff(bearings, append=bearings[:, :1] + 2 * np.pi).max(axis=1) < np.pi)
