import numpy as np
import pytest
import shapely

from streetshift.spatial import areas
from streetshift.spatial.areas import OUTSIDE, centroids, locate_points

SQUARES = [shapely.box(x, y, x + 1, y + 1) for y in (0, 1) for x in (0, 1)]


def test_a_point_on_a_border_or_corner_is_counted_once_in_the_earliest_polygon():
    lon, lat = np.array([(1, 0.5), (1, 1), (1.5, 1), (2, 2), (0.5, 1.5)]).T
    assert locate_points(lat, lon, SQUARES).tolist() == [0, 0, 1, 3, 2]


def test_points_in_holes_far_away_or_without_a_position_are_outside():
    ring = shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)
    assert locate_points([1.5, 9, np.nan, 0.5], [1.5, 9, np.nan, 0.5], [ring]).tolist() == [*[OUTSIDE] * 3, 0]
    assert locate_points([0], [0], []).tolist() == [OUTSIDE]


def test_batches_of_points_among_overlapping_discs_agree_with_testing_every_pair(monkeypatch):
    monkeypatch.setattr(areas, "_POINTS_AT_ONCE", 64)
    generator = np.random.default_rng(0)
    discs = shapely.buffer(shapely.points(generator.uniform(0, 10, (30, 2))), 1.0)
    lon, lat = generator.uniform(-1, 11, (2, 500))
    covered = shapely.covers(discs[None, :], shapely.points(lon, lat)[:, None])
    assert (covered.sum(axis=1) > 1).any()
    expected = np.where(covered.any(axis=1), covered.argmax(axis=1), OUTSIDE)
    assert locate_points(lat, lon, discs).tolist() == expected.tolist()


def test_the_centroid_of_a_polygon_cut_by_the_antimeridian_stays_beside_it():
    cut = shapely.MultiPolygon([shapely.box(179.97, 10, 180, 10.01), shapely.box(-180, 10, -179.99, 10.01)])
    lat, lon = centroids([cut, SQUARES[1]])
    assert lon == pytest.approx([179.99, 1.5])
    assert lat == pytest.approx([10.005, 0.5])
