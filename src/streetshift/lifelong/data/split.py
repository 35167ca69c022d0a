"""Train, validation and test images for each city."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetshift.lifelong.data.layout import PARTITIONS
from streetshift.settings.photos import Split
from streetshift.spatial.partition import FIT, HELD_OUT, Side, sampling_keys, split_spatially

_OPPOSITE: dict[Side, Side] = {"east": "west", "west": "east", "north": "south", "south": "north"}


def split_images(images: pd.DataFrame, settings: Split) -> pd.Series:
    """For distinct images: `train`, `val`, `test`, or the reason for being in none."""
    at_random = images["city"].isin(split_at_random(images, settings))
    fates = pd.Series(None, index=images.index, dtype="str")
    for members, split in ((~at_random, _by_columns), (at_random, _at_random)):
        if members.any():
            fates[members] = split(images[members], settings)
    return fates


def split_at_random(images: pd.DataFrame, settings: Split) -> dict[str, str]:
    """The cities that are not split in space, each with the cause."""
    located = images[["lat", "lon"]].notna().all(axis=1).groupby(images["city"]).mean()
    if settings.method == "random":
        return dict.fromkeys(located.index, "photos.split.method is random")
    return dict.fromkeys(located.index[located <= 0.5], "most of its photos have no position")


def farthest_side(partitions: pd.Series, groups: pd.Series) -> pd.Series:
    """For each row, the partition farthest from training that it or any row of its group lies in."""
    depth = partitions.map({name: depth for depth, name in enumerate(PARTITIONS)}).astype(float)
    return depth.groupby(groups).transform("max").fillna(depth).map(dict(enumerate(PARTITIONS))).astype("str")


def _by_columns(images: pd.DataFrame, settings: Split) -> pd.Series:
    """Test from one side, then validation from the other, with a buffer before each."""

    def hold_out(rows: pd.DataFrame, side: Side, share: float) -> pd.Series:
        return split_spatially(rows, side, share, settings.buffer_m, settings.column_m).astype("str")

    fates = hold_out(images, settings.test_side, settings.test_share).replace(HELD_OUT, "test")
    rest = fates == FIT
    share_of_rest = settings.val_share / (1 - settings.test_share)
    fates[rest] = hold_out(images[rest], _OPPOSITE[settings.test_side], share_of_rest)
    return fates.replace({HELD_OUT: "val", FIT: "train"})


def _at_random(images: pd.DataFrame, settings: Split) -> pd.Series:
    """Shuffle groups of related images by a hash, and cut each city's order at the two shares."""
    rows = images[["city"]].assign(
        group=_related(images), key=sampling_keys(images["image_id"], settings.seed), id=images["image_id"]
    )
    # A group takes the key of its first id. The least of its keys would put large groups first, in test.
    groups = (
        rows.sort_values("id")
        .groupby("group")
        .agg(city=("city", "first"), key=("key", "first"), size=("key", "size"))
    )
    sizes = groups.sort_values("key").groupby("city")["size"]
    midpoint = (sizes.cumsum() - groups["size"] / 2) / sizes.transform("sum")
    cuts = [0, settings.test_share, settings.test_share + settings.val_share, 1]
    return rows["group"].map(pd.cut(midpoint, cuts, labels=["test", "val", "train"]).astype("str"))


def _related(images: pd.DataFrame) -> pd.Series:
    """One number for images that a location, a sequence or copying joins, directly or through others."""
    count = len(images)
    # Five decimals are about a metre: the same spot, written by two programs.
    rows = images[["lat", "lon", "sequence_id", "copy_group"]].round(5).assign(row=np.arange(count))
    links = coo_array((count, count))
    for shared in (["lat", "lon"], ["sequence_id"], ["copy_group"]):
        first = rows.groupby(shared)["row"].transform("first").fillna(rows["row"]).astype(int)
        links = links + coo_array((np.ones(count), (rows["row"], first)), shape=(count, count))
    return pd.Series(connected_components(links, directed=False)[1], index=images.index)
