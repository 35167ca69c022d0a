"""Partitions and buffers anywhere on the globe, against every pair's distance as pyproj measures it."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded
from pyproj import Geod

from streetshift.gates.facts import split_leakage
from streetshift.lifelong.data.population import split_images
from streetshift.settings.photos import Split
from streetshift.spatial.partition import sampling_keys, split_spatially, within_cap
from streetshift.spatial.sphere import EARTH_RADIUS_M, unit_vectors, within_distance

SPHERE = Geod(a=EARTH_RADIUS_M, b=EARTH_RADIUS_M)
SIDES = st.sampled_from(["east", "west", "north", "south"])
BUFFERS = st.sampled_from([0, 1, 49, 100, 700, 5000])
SEEDS = st.integers(0, 2**32)
CENTRES = st.tuples(
    st.sampled_from([0, 78.2, -89.995, 90]) | st.floats(-90, 90),
    st.sampled_from([180, -179.999, 0]) | st.floats(-180, 180),
)


def towns(centre, seed, count=150):
    """Two overlapping towns, with shared drives, and a tenth of the images taken from one of a few spots."""
    rng = np.random.default_rng(seed)
    bearing, metres = rng.uniform(0, 360, count), rng.uniform(0, 2500, count)
    bearing[::10], metres[::10] = bearing[1::10], metres[1::10]
    lon, lat, _ = SPHERE.fwd(np.full(count, centre[1]), np.full(count, centre[0]), bearing, metres)
    drives = pd.Series(rng.integers(count, size=count).astype(str)).where(rng.random(count) < 0.3)
    rows = pd.DataFrame(
        {"city": rng.choice(["a", "b"], count), "lat": lat, "lon": lon, "sequence_id": drives}
    )
    return rows.assign(image_id=[f"{seed}-{number}" for number in range(count)])


def nearest(rows, others):
    lat, other_lat = np.meshgrid(rows["lat"], others["lat"])
    lon, other_lon = np.meshgrid(rows["lon"], others["lon"])
    return SPHERE.inv(lon, lat, other_lon, other_lat)[2].min(axis=0, initial=np.inf)


@seeded(60)
@given(CENTRES, SEEDS, BUFFERS, st.integers(0, 150))
def test_the_buffer_and_the_gates_own_measure_of_it_find_every_close_row(centre, seed, buffer_m, cut):
    rows = towns(centre, seed)
    ours, theirs = rows[:cut], rows[cut:]
    close = nearest(ours, theirs) <= buffer_m + 1e-4
    found = within_distance(*(unit_vectors(t["lat"], t["lon"]) for t in (ours, theirs)), buffer_m)
    assert found.tolist() == close.tolist()
    sides = rows.assign(partition=np.where(rows.index < cut, "fit", "held"))
    inside = split_leakage(sides, {"fit": ["held"]}, buffer_m)["metres_inside_buffer"][:cut]
    assert (inside > 0).tolist() == close.tolist()


@seeded(40)
@given(CENTRES, SEEDS, SIDES, BUFFERS)
def test_a_split_excludes_all_that_could_leak_and_nothing_else_in_any_order(centre, seed, side, buffer_m):
    rows = towns(centre, seed)
    split = split_spatially(rows, side, 0.3, buffer_m)
    held, rest = rows[split == "held_out"], rows[split != "held_out"]
    assert set(held["city"]) == {"a", "b"}
    leaks = rest["sequence_id"].isin(held["sequence_id"].dropna()) | (nearest(rest, held) <= buffer_m + 1e-4)
    assert (split[rest.index] == "fit").equals(~leaks)
    shuffled = rows.sample(frac=1, random_state=0)
    assert split_spatially(shuffled, side, 0.3, buffer_m).sort_index().equals(split)


@seeded(25)
@given(st.floats(-85, 85), SEEDS, SIDES)
def test_the_antimeridian_changes_nothing_and_the_named_side_is_held_out(lat, seed, side):
    rows = towns((lat, 0), seed).assign(city="a")
    split = split_spatially(rows, side, 0.3, 100)
    assert split_spatially(rows.assign(lon=rows["lon"] % 360 - 180), side, 0.3, 100).equals(split)
    along = rows["lon" if side in ("east", "west") else "lat"] * (1 if side in ("east", "north") else -1)
    assert along[split == "held_out"].quantile(0.1) > along[split != "held_out"].quantile(0.9)


@seeded(25)
@given(SEEDS, st.integers(1, 100))
def test_a_cap_is_met_exactly_and_dropping_an_unkept_row_changes_nothing(seed, cap):
    rows = towns((0, 0), seed)

    def kept(rows):
        return rows[within_cap(sampling_keys(rows["image_id"], seed), rows[["city"]], cap)]

    chosen = kept(rows)
    assert chosen.groupby("city").size().equals(rows.groupby("city").size().clip(upper=cap))
    fewer = rows.drop(rows.index.difference(chosen.index)[::2])[::-1]
    assert kept(fewer).sort_index().equals(chosen)


@seeded(15)
@given(CENTRES, SEEDS, SIDES, st.sampled_from(["spatial", "random"]))
def test_no_spot_or_drive_is_in_two_partitions_of_photos_in_any_order(centre, seed, side, method):
    rows = towns(centre, seed).assign(city="a", copy_group=None)
    shares = {"test_share": 0.15, "val_share": 0.15, "rate_first": False}
    settings = Split(method=method, test_side=side, column_m=200, buffer_m=100, seed=seed, **shares)
    fates = split_images(rows, settings)
    used = rows.assign(fate=fates)[fates.isin(["train", "val", "test"])]
    assert used["fate"].nunique() == 3
    assert all(used.groupby(keys)["fate"].nunique().max() == 1 for keys in (["lat", "lon"], "sequence_id"))
    assert split_images(rows[::-1], settings).sort_index().equals(fates)
