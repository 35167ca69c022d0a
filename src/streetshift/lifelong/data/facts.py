"""What the gate checks, recomputed from the prepared tables and from the photos themselves."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import pandas as pd

from streetshift.gates.facts import missing_targets, partition_counts, split_leakage
from streetshift.lifelong.data.inspection import for_each_file
from streetshift.lifelong.data.layout import VOTE_FIELDS
from streetshift.runtime.hashing import file_sha256
from streetshift.settings.photos import Partition, PhotoSettings

_SEPARATED = {"train": ("val", "test"), "val": ("test",)}


def gather_facts(
    images: pd.DataFrame,
    votes: pd.DataFrame,
    manifest: pd.DataFrame,
    rated: pd.DataFrame,
    cities: Sequence[str],
    settings: PhotoSettings,
) -> dict[str, pd.DataFrame]:
    """A table of facts for each suite. `rated` is every source row, before any was merged or left out."""
    on_disk = pd.Series(for_each_file(_hash, images["path"], "Checking photos"), images.index, dtype="str")
    dimensions = list(settings.bounds)
    # A dimension that has gone from the table is one whose every label has gone.
    labels = images.reindex(columns=dimensions)
    return {
        "partition_counts": partition_counts(images, _limits(cities, settings)),
        "missing_targets": _missing(labels.set_axis(images["image_id"]), manifest, rated),
        "split_leakage": _leakage(images.assign(sha256=on_disk), settings),
        "photos": pd.DataFrame(
            {
                "subject": images["image_id"] + " at " + images["path"],
                "file_unchanged": on_disk == images["sha256"],
                "scores": labels.notna().sum(axis=1),
                "scores_out_of_range": ((labels < 0) | (labels > 1)).sum(axis=1),
            }
        ),
        "photo_accounts": _accounts(images, votes, manifest, rated),
    }


def _hash(path: Path | None) -> str | None:
    return file_sha256(path) if path else None


def _limits(cities: Sequence[str], settings: PhotoSettings) -> pd.DataFrame:
    minimums, caps, exact = dict(settings.minimums), dict(settings.caps), settings.exact_counts
    limits = [
        (city, partition, minimums[partition], caps[partition], exact.get(city, {}).get(partition))
        for city in dict.fromkeys([*cities, *exact])
        for partition in get_args(Partition)
    ]
    table = pd.DataFrame(limits, columns=["city", "partition", "minimum", "cap", "exact"])
    return table.astype({"cap": float, "exact": float})


def _missing(labels: pd.DataFrame, manifest: pd.DataFrame, rated: pd.DataFrame) -> pd.DataFrame:
    twins = manifest.dropna(subset="merged_into").set_index("image_id")["merged_into"]
    kept_as = rated["image_id"].map(twins).astype("str").fillna(rated["image_id"])
    missing = rated[list(labels)].isna().groupby(kept_as).all()
    return pd.concat([missing_targets(labels[name], missing[name], name) for name in labels])


def _leakage(images: pd.DataFrame, settings: PhotoSettings) -> pd.DataFrame:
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
