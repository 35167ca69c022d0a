"""A project's own copy of a collection: Parquet tables, and photos named by their content."""

from dataclasses import replace
from pathlib import Path

from streetshift.runtime.files import read_parquet
from streetshift.sources.perception.collection import SNAPSHOT, Collection, no_ratings

IMAGES = "snapshot.parquet"
VOTES = "votes.parquet"
# Only where some score is the mean of several.
RATINGS = "ratings.parquet"
PHOTOS = "photos"


def read_snapshot(folder: Path) -> Collection:
    stored = read_stored(folder)
    return replace(stored, images=stored.images.assign(path=f"{folder.as_posix()}/" + stored.images["path"]))


def read_stored(folder: Path) -> Collection:
    """With paths as they are stored: relative to `folder`."""
    ratings = read_parquet(folder / RATINGS) if (folder / RATINGS).is_file() else no_ratings()
    return Collection(SNAPSHOT, read_parquet(folder / IMAGES), read_parquet(folder / VOTES), ratings=ratings)
