import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

from streetshift.spatial.partition import sampling_keys, split_spatially, within_cap
from streetshift.spatial.sphere import EARTH_RADIUS_M

SPHERE = Geod(a=EARTH_RADIUS_M, b=EARTH_RADIUS_M)


def city(east, north=0, name="a", lat=10.0, lon=20.0):
    """Rows at metres from a point, placed by pyproj."""
    east, north = np.broadcast_arrays(np.asarray(east, dtype=float), north)
    lons, lats, _ = SPHERE.fwd(
        *np.broadcast_arrays(lon, lat, np.degrees(np.arctan2(east, north)), np.hypot(east, north))
    )
    return pd.DataFrame({"city": name, "lat": lats, "lon": lons})


@pytest.mark.parametrize(("lat", "lon"), [(0, 0.1), (-17, 179.99), (78, 15)])
def test_known_columns_and_buffer_anywhere_on_the_globe(lat, lon):
    rows = city([0, 10, 500, 1500, 1600, 1940, 1960, 2050, 2500, 3100], lat=lat, lon=lon)
    assert (
        split_spatially(rows, "east", 0.3, 100).tolist() == ["fit"] * 6 + ["within_buffer"] + ["held_out"] * 3
    )
    assert split_spatially(rows, "west", 0.3, 100).tolist() == ["held_out"] * 3 + ["fit"] * 7
    assert set(split_spatially(rows, "north", 0.3, 100)) == {"city_in_one_column"}


def test_the_orthogonal_axis_and_that_both_sides_stay_non_empty():
    rows = city(0, [0, 1500, 1600, 1700])
    assert split_spatially(rows, "north", 0.99, 0).tolist() == ["fit"] + ["held_out"] * 3
    assert split_spatially(rows, "south", 0.01, 0).tolist() == ["held_out"] + ["fit"] * 3


def test_sequences_and_identical_images_are_excluded_but_missing_ones_match_nothing():
    rows = city([0, 1, 2, 3, 1500, 1501]).assign(
        sequence_id=["s", None, "t", None, "s", None], sha256=list("abcdeb")
    )
    rows.loc[3, "lat"] = np.nan
    assert split_spatially(rows, "east", 0.3, 100).tolist()[:4] == [
        *("shares_held_out_sequence", "identical_to_held_out_image", "fit", "no_position")
    ]


def test_the_buffer_reaches_across_a_city_border():
    rows = pd.concat([city([0, 1500]), city([1550, 1700, 3000], name="b")], ignore_index=True)
    assert split_spatially(rows, "east", 0.3, 100).tolist() == [
        "fit",
        "held_out",
        "within_buffer",
        "fit",
        "held_out",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_rows_within_the_buffer_are_excluded_in_any_order(seed):
    generator = np.random.default_rng(seed)
    rows = city(
        *generator.uniform(0, 3000, (2, 400)),
        lat=generator.uniform(-80, 80),
        lon=generator.uniform(-180, 180),
    )
    split = split_spatially(rows, "east", 0.3, 200)
    pairs = rows[split != "held_out"].reset_index().merge(rows[split == "held_out"], how="cross")
    pairs["metres"] = SPHERE.inv(pairs["lon_x"], pairs["lat_x"], pairs["lon_y"], pairs["lat_y"])[2]
    nearest = pairs.groupby("index")["metres"].min()
    assert set(nearest.index[nearest <= 200]) == set(split.index[split == "within_buffer"]) != set()
    assert (
        split_spatially(rows.sample(frac=1, random_state=seed), "east", 0.3, 200).sort_index().equals(split)
    )


def test_caps_keep_the_same_rows_whatever_the_order_and_other_rows_with_the_seed():
    rows = pd.DataFrame({"id": [f"i{n}" for n in range(100)], "city": ["a"] * 95 + ["b"] * 5})

    def kept(rows, seed=1, cap=10):
        return set(rows["id"][within_cap(sampling_keys(rows["id"], seed), rows[["city"]], cap)])

    assert len(kept(rows)) == 15
    assert kept(rows.iloc[::-1]) == kept(rows) != kept(rows, seed=2)
    assert kept(rows) < kept(rows, cap=20)
