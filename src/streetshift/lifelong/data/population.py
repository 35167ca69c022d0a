"""The fate of every row: left out with a reason, merged into its twin, or placed in a partition."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.datasets.surveys.collection import sd_column
from streetshift.errors import UserError
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.data.inspection import inspect_photos
from streetshift.lifelong.data.labels import rate_by_side, rated_dimensions
from streetshift.lifelong.paths import PARTITIONS, VOTE_FIELDS
from streetshift.settings.photos import Caps, Minimums, PhotoSettings, Split
from streetshift.spatial.partition import (
    FIT,
    HELD_OUT,
    SHARED,
    Side,
    sampling_keys,
    split_spatially,
    within_cap,
)
from streetshift.tables.ranges import Scale

_DESCRIPTION = ["image_id", "city", "path", "sha256", "lat", "lon", "sequence_id", "year", "partition"]
_TIES = {"copy_group": "copy_of_held_out_photo", "sequence_id": SHARED["sequence_id"]}
_FEW_VOTES = (
    " Votes on held-out photos do not count in training: add votes, or lower photos.ratings.min_votes."
)
_OPPOSITE: dict[Side, Side] = {"east": "west", "west": "east", "north": "south", "south": "north"}

# Gives each distinct image its partition, or the reason for being in none.
Splitter = Callable[[pd.DataFrame, Split], pd.Series]


@dataclass(frozen=True)
class Prepared:
    images: pd.DataFrame
    votes: pd.DataFrame
    # Every source row, with a `partition` or a `reason`.
    manifest: pd.DataFrame
    # `sha256` and `signature` of each prepared photo, by which a copy of it can be known later.
    signatures: pd.DataFrame
    bounds: Mapping[str, Scale]
    # Those that have enough photos, in the order of the stream.
    cities: list[str]
    # Those of them that are split at random, each with the cause.
    at_random: dict[str, str]
    # The dimensions whose training labels have seen the votes on held-out photos.
    rated_first: list[str]

    @property
    def dataset(self) -> PhotoDataset:
        """What the learners read. Without a city there is nothing to learn, which is an error."""
        if not self.cities:
            raise UserError(
                "No city has enough images to train, validate and test on. Add images, lower "
                "photos.minimums, narrow photos.split.buffer_m, or set photos.split.method to random."
                + (_FEW_VOTES if (self.manifest["reason"] == "too_few_votes").any() else "")
            )
        return PhotoDataset.of(self.images, self.bounds, self.cities, is_synthetic(self.cities))

    @property
    def shortfalls(self) -> dict[str, str]:
        """For each city that is too small, what it lacks."""
        rows = self.manifest[self.manifest["reason"] == "city_too_small"]
        return dict(rows.groupby("city")["detail"].first())

    @property
    def cities_left_out(self) -> dict[str, str]:
        """Each with the cause."""
        rows, shortfalls = self.manifest[~self.manifest["city"].isin(self.cities)], self.shortfalls
        return {
            city: shortfalls.get(city, f"no usable image, mostly {reasons.mode()[0]}")
            for city, reasons in rows.groupby("city", sort=False)["reason"]
        }

    @property
    def summary(self) -> dict[str, Any]:
        copies = self.manifest["copy_group"]
        return synthetic_mark(is_synthetic(self.cities)) | {
            "cities": count_fates(self.manifest),
            "cities_left_out": self.cities_left_out,
            "split_at_random": self.at_random,
            "copies": {"photos": int(copies.count()), "groups": copies.nunique()},
            "rated_before_split": self.rated_first,
        }

    def caveats(self) -> Iterator[str]:
        """What a reader of the test scores should know of the split."""
        for city, why in self.at_random.items():
            yield f"{city} is split at random, because {why}. Neighbouring photos may lie on both sides."
        if (copies := self.manifest["copy_group"]).count():
            yield (
                f"{copies.count():,} photos, in {copies.nunique():,} groups, are edited copies or near "
                "repeats of one another. No group lies on two sides of the split."
            )
        if self.rated_first:
            yield "photos.split.rate_first is true, so votes on held-out photos inform the training labels."


def prepare(
    rated: pd.DataFrame,
    votes: pd.DataFrame,
    settings: PhotoSettings,
    split: Splitter | None = None,
    inspected: pd.DataFrame | None = None,
) -> Prepared:
    """Merge identical photos, split each city and rate each side.

    `inspected` is what `inspect_photos` found for the rows of `rated`, if they have been opened already.
    """
    rows = rated.join(inspect_photos(rated["path"]) if inspected is None else inspected)
    rows = rows.sort_values("image_id", ignore_index=True)
    rows["year"] = np.floor(rows["year"]).astype("Int64")
    _leave_out(rows, rows["city"].isna(), "no_city")
    _leave_out(rows, rows[list(settings.bounds)].isna().all(axis=1), "no_score")

    # Of identical images the lowest id stands for all, unless it has no position and another has.
    usable = rows[rows["reason"].isna()].sort_values("lat", key=pd.isna, kind="stable")
    first_twin = usable.groupby("pixels")["image_id"].transform("first").reindex(rows.index)
    rows["merged_into"] = first_twin.where(first_twin != rows["image_id"])
    _leave_out(rows, rows["merged_into"].notna(), "identical_image")

    distinct = rows[rows["reason"].isna()]
    fates = (split or split_images)(distinct, settings.split).reindex(rows.index)
    rows["partition"] = fates.where(fates.isin(PARTITIONS))
    _leave_out(rows, rows["partition"].isna(), fates)
    _keep_apart(rows, first_twin)
    rows["side"] = farthest_side(rows["partition"], rows["copy_group"]).fillna("train")

    if not settings.split.rate_first:
        rows = rate_by_side(rows, votes, settings)
    labels = _merged_labels(rows.loc[usable.index], first_twin, settings.bounds)
    labelled = labels.index[labels[list(settings.bounds)].notna().any(axis=1)]
    _leave_out(rows, ~rows["image_id"].isin(labelled), "too_few_votes")
    _leave_out(rows, _over_cap(rows, settings.caps, settings.split.seed), "over_cap")
    shortfalls = rows["city"].map(_shortfalls(rows, settings.minimums)).astype("str")
    rows["detail"] = rows["detail"].mask(rows["reason"].isna(), shortfalls)
    _leave_out(rows, shortfalls.notna(), "city_too_small")
    rows["partition"] = rows["partition"].where(rows["reason"].isna())
    rows["copy_group"] = _named_copy_groups(distinct)

    kept = rows[rows["reason"].isna()]
    images = kept[[*_DESCRIPTION, "copy_group"]].join(labels, on="image_id")
    cities = _stream_order(rated, images)
    kept_as = first_twin.where(first_twin.isin(images["image_id"])).set_axis(rows["image_id"])
    return Prepared(
        images.sort_values(["city", "image_id"], ignore_index=True),
        _votes_between_kept(votes, kept_as),
        rows[[*_DESCRIPTION, "reason", "detail", "merged_into", "side", "copy_group"]],
        kept[["sha256", "signature"]].sort_values("sha256", ignore_index=True),
        settings.bounds,
        cities,
        {city: why for city, why in split_at_random(distinct, settings.split).items() if city in cities},
        rated_dimensions(rated, settings) if settings.split.rate_first else [],
    )


def count_fates(manifest: pd.DataFrame) -> dict[str, dict[str, int]]:
    """For each city, how many rows went to each partition, or were left out for each reason."""
    fates = manifest["partition"].fillna(manifest["reason"])
    order = [*PARTITIONS, *sorted(manifest["reason"].dropna().unique())]
    counts = pd.crosstab(manifest["city"].fillna("(no city)"), fates).reindex(columns=order, fill_value=0)
    return {city: {fate: int(n) for fate, n in row.items() if n} for city, row in counts.iterrows()}


def describe_fates(manifest: pd.DataFrame) -> list[str]:
    return [
        f"{city}: {', '.join(f'{count:,} {fate}' for fate, count in counts.items())}"
        for city, counts in count_fates(manifest).items()
    ]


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


def _keep_apart(rows: pd.DataFrame, first_twin: pd.Series) -> None:
    """Leave out what a copy or a sequence ties to a side farther from training, in any city.

    The splitter has seen neither the sequences of merged twins, nor cities of both kinds together.
    """
    for column, reason in _TIES.items():
        partitions = rows["partition"].groupby(first_twin).transform("first")
        nearer = partitions.notna() & (partitions != farthest_side(partitions, rows[column]))
        _leave_out(rows, rows["image_id"].isin(first_twin[nearer.index[nearer]]), reason)
        rows["partition"] = rows["partition"].where(rows["reason"].isna())


def _named_copy_groups(distinct: pd.DataFrame) -> pd.Series:
    """The lowest id among a photo's edited copies and itself; missing if it has none."""
    ids = distinct.groupby("copy_group")["image_id"]
    return ids.transform("min").where(ids.transform("size") > 1)


def _leave_out(rows: pd.DataFrame, which: pd.Series, reason: str | pd.Series) -> None:
    """A row keeps the first reason that it meets."""
    rows["reason"] = rows["reason"].mask(which & rows["reason"].isna(), reason)


def _over_cap(rows: pd.DataFrame, caps: Caps, seed: int) -> pd.Series:
    limits = rows["partition"].map(caps.model_dump()).astype(float).fillna(np.inf)
    kept = within_cap(sampling_keys(rows["image_id"], seed), rows[["city", "partition"]], limits)
    return pd.Series(~kept, index=rows.index)


def _shortfalls(rows: pd.DataFrame, minimums: Minimums) -> dict[str, str]:
    """For each city that is too small, what it lacks."""
    counts = rows[rows["reason"].isna()].value_counts(["city", "partition"]).to_dict()
    shortfalls = {}
    for city in rows["city"].dropna().unique():
        lacks = [
            f"{found} {partition} images of the {needed} needed"
            for partition, needed in minimums
            if (found := counts.get((city, partition), 0)) < needed
        ]
        if lacks:
            shortfalls[city] = ", ".join(lacks)
    return shortfalls


def _merged_labels(rows: pd.DataFrame, first_twin: pd.Series, bounds: Mapping[str, Scale]) -> pd.DataFrame:
    """The mean over each set of identical images, of the labels that they have, scaled to [0, 1]."""
    labels = {}
    for dimension, (low, high) in bounds.items():
        scores = rows[dimension].groupby(first_twin)
        # The scores lie within the bounds; their mean can pass them by a rounding error.
        labels[dimension] = ((scores.mean() - low) / (high - low)).clip(0, 1)
        if sd_column(dimension) in rows:
            variances = (rows[sd_column(dimension)].where(rows[dimension].notna()) ** 2).groupby(first_twin)
            labels[sd_column(dimension)] = np.sqrt(variances.mean() / scores.count()) / (high - low)
    if "indicator" in rows:
        labels["indicator"] = rows["indicator"].groupby(first_twin).mean()
    return pd.DataFrame(labels)


def _votes_between_kept(votes: pd.DataFrame, kept_as: pd.Series) -> pd.DataFrame:
    votes = votes.assign(left=votes["left"].map(kept_as), right=votes["right"].map(kept_as)).dropna()
    votes = votes.loc[votes["left"] != votes["right"], VOTE_FIELDS].astype("str")
    return votes.sort_values(VOTE_FIELDS, ignore_index=True)


def _stream_order(rated: pd.DataFrame, kept: pd.DataFrame) -> list[str]:
    """Cities by earliest imagery, then in the order in which they were ingested, then by lowest image id."""
    earliest = rated.groupby("city", sort=False)["year"].min().sort_values(kind="stable")
    return list(earliest.index[earliest.index.isin(kept["city"])])
