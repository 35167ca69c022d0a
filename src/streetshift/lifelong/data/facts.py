"""What the gate checks, recomputed from the prepared tables and from the photos themselves."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import pandas as pd

from streetshift.gates.cities import city_overlap
from streetshift.gates.facts import missing_targets, partition_counts, split_leakage
from streetshift.lifelong.data.inspection import inspect_photos
from streetshift.lifelong.data.labels import rate_images, rated_dimensions, with_ratings
from streetshift.lifelong.paths import PARTITIONS, VOTE_FIELDS
from streetshift.settings.photos import Partition, PhotoSettings

_SEPARATED = {"train": ("val", "test"), "val": ("test",)}
_DEPTH = {name: depth for depth, name in enumerate(PARTITIONS)}


def gather_facts(
    images: pd.DataFrame,
    votes: pd.DataFrame,
    manifest: pd.DataFrame,
    rated: pd.DataFrame,
    source_votes: pd.DataFrame,
    cities: Sequence[str],
    settings: PhotoSettings,
    inspected: pd.DataFrame | None = None,
) -> dict[str, pd.DataFrame]:
    """A table of facts for each suite. `rated` is every source row, before any was merged or left out.

    `inspected` is what `inspect_photos` found for those rows, if they have only just been opened.
    """
    if inspected is None:
        # Left-out photos are read too: one can be the link between two copies.
        used = images.drop_duplicates("image_id").set_index("image_id")["path"]
        inspected = inspect_photos(rated["image_id"].map(used).astype("str").fillna(rated["path"]))
    source = _with_sides(rated.join(inspected[["sha256", "copy_group"]]), images, manifest)
    on_disk = images["image_id"].map(source.set_index("image_id")["sha256"]).astype("str")
    if not settings.split.rate_first:
        source = _rated_fairly(source, source_votes, settings)
    dimensions = list(settings.bounds)
    # A dimension that has gone from the table is one whose every label has gone.
    labels = images.reindex(columns=dimensions)
    return {
        "partition_counts": partition_counts(images, _limits(cities, settings)),
        "missing_targets": _missing(labels.set_axis(images["image_id"]), source),
        "split_leakage": leakage(images.assign(sha256=on_disk), settings),
        "photos": pd.DataFrame(
            {
                "subject": images["image_id"] + " at " + images["path"],
                "file_unchanged": on_disk == images["sha256"],
                "scores": labels.notna().sum(axis=1),
                "scores_out_of_range": ((labels < 0) | (labels > 1)).sum(axis=1),
            }
        ),
        "photo_accounts": _accounts(images, votes, manifest, rated),
        "city_overlap": city_overlap(images),
        "photo_leakage": _photo_leakage(images, source, settings),
    }


def _with_sides(source: pd.DataFrame, images: pd.DataFrame, manifest: pd.DataFrame) -> pd.DataFrame:
    """Every source row with the row that it is `kept_as`, and that row's `depth`."""
    recorded = (
        manifest.drop_duplicates("image_id").set_index("image_id").reindex(columns=["merged_into", "side"])
    )
    source["kept_as"] = (
        source["image_id"].map(recorded["merged_into"]).astype("str").fillna(source["image_id"])
    )
    depths = images["partition"].map(_DEPTH).astype(float).groupby(images["image_id"]).max()
    source["depth"] = source["kept_as"].map(depths)
    # The splitter may withhold more votes than the photos demand, as for a test photo over its cap.
    claimed = source["image_id"].map(recorded["side"]).map(_DEPTH).astype(float)
    return source.assign(withheld=np.fmax(claimed, _deepest(source, "copy_group")).fillna(0))


def _deepest(source: pd.DataFrame, shared: str) -> pd.Series:
    return source.groupby(shared)["depth"].transform("max").fillna(source["depth"])


def _rated_fairly(source: pd.DataFrame, votes: pd.DataFrame, settings: PhotoSettings) -> pd.DataFrame:
    """With the training and validation ratings that the votes open to each give."""
    names = rated_dimensions(source, settings)
    votes, withheld = votes[votes["dimension"].isin(names)], source.set_index("image_id")["withheld"]
    depth = np.maximum(votes["left"].map(withheld), votes["right"].map(withheld))
    train = rate_images(source, votes[depth == _DEPTH["train"]], settings.ratings)
    val = rate_images(source, votes[depth <= _DEPTH["val"]], settings.ratings, anchors=train)
    source = with_ratings(source, source["depth"] == _DEPTH["train"], train, names)
    return with_ratings(source, source["depth"] == _DEPTH["val"], val, names)


def _photo_leakage(images: pd.DataFrame, source: pd.DataFrame, settings: PhotoSettings) -> pd.DataFrame:
    ids = images["image_id"]
    facts = pd.DataFrame({"subject": ids + " in " + images["partition"]})
    for fact, shared in (("copy_held_out", "copy_group"), ("place_held_out", "sequence_id")):
        tied = source[_deepest(source, shared) > source["depth"]]
        farthest = (
            source.sort_values("depth", ascending=False, kind="stable").groupby(shared)["image_id"].first()
        )
        others = ids.map(tied[shared].map(farthest).groupby(tied["kept_as"]).first()).astype("str")
        facts[fact] = others.notna()
        facts["subject"] += (", with " + others).fillna("")

    errors = pd.DataFrame(index=images.index)
    for name in [] if settings.split.rate_first else rated_dimensions(source, settings):
        low, high = settings.bounds[name]
        fair = ids.map(source[name].groupby(source["kept_as"]).mean())
        errors[name] = (images.reindex(columns=[name])[name] - (fair - low) / (high - low)).abs()
    # A label that is there and should not be, or the reverse, breaks a rule of `missing_targets`.
    error = errors.max(axis=1).astype(float).fillna(0)
    return facts.assign(
        training_label_error=error.where(images["partition"] == "train", 0),
        validation_label_error=error.where(images["partition"] == "val", 0),
    )


def _limits(cities: Sequence[str], settings: PhotoSettings) -> pd.DataFrame:
    minimums, caps, exact = dict(settings.minimums), dict(settings.caps), settings.exact_counts
    limits = [
        (city, partition, minimums[partition], caps[partition], exact.get(city, {}).get(partition))
        for city in dict.fromkeys([*cities, *exact])
        for partition in get_args(Partition)
    ]
    table = pd.DataFrame(limits, columns=["city", "partition", "minimum", "cap", "exact"])
    return table.astype({"cap": float, "exact": float})


def _missing(labels: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    missing = source[list(labels)].isna().groupby(source["kept_as"]).all()
    return pd.concat([missing_targets(labels[name], missing[name], name) for name in labels])


def leakage(images: pd.DataFrame, settings: PhotoSettings) -> pd.DataFrame:
    """No split may share a location; a spatial one must keep its whole buffer clear."""
    images = images.reset_index(drop=True)
    facts = split_leakage(images, _SEPARATED, buffer_m=0)
    mostly_located = (images["lat"] + images["lon"]).notna().groupby(images["city"]).transform("mean") > 0.5
    if settings.split.method == "spatial" and mostly_located.any():
        buffered = split_leakage(images[mostly_located], _SEPARATED, settings.split.buffer_m)
        inside = facts.loc[mostly_located, "metres_inside_buffer"]
        facts.loc[mostly_located, "metres_inside_buffer"] = inside.clip(
            buffered["metres_inside_buffer"].to_numpy()
        )
    return facts


def _accounts(
    images: pd.DataFrame, votes: pd.DataFrame, manifest: pd.DataFrame, rated: pd.DataFrame
) -> pd.DataFrame:
    explained = manifest.loc[manifest["partition"].notna() != manifest["reason"].notna(), "image_id"]
    placed = [
        set(zip(t["image_id"], t["partition"], strict=True))
        for t in (images, manifest.dropna(subset="partition"))
    ]
    voted = set(votes["left"].unique()) | set(votes["right"].unique())
    faults = {
        "rows_without_a_fate": set(rated["image_id"]) - set(explained),
        "rows_unlike_manifest": {image_id for image_id, _ in placed[0] ^ placed[1]},
        "unknown_voted_images": voted - set(images["image_id"]),
        "other_vote_columns": set(votes.columns) - set(VOTE_FIELDS),
    }
    # One row for each thing at fault, so that the gate's count and examples name them.
    rows = [
        {"subject": subject, fault: 1} for fault, subjects in faults.items() for subject in sorted(subjects)
    ]
    table = pd.DataFrame([{"subject": "all rows"}, *rows], columns=["subject", *faults])
    return table.fillna(dict.fromkeys(faults, 0)).astype(dict.fromkeys(faults, int))
