"""A project's own copy of a collection: two Parquet tables, and photos named by their content."""

from dataclasses import replace
from pathlib import Path

from streetshift.runtime.files import read_parquet
from streetshift.sources.perception.collection import SNAPSHOT, Collection

IMAGES = "snapshot.parquet"
VOTES = "votes.parquet"
PHOTOS = "photos"


def read_snapshot(folder: Path) -> Collection:
    stored = read_stored(folder)
    return replace(stored, images=stored.images.assign(path=f"{folder.as_posix()}/" + stored.images["path"]))


def read_stored(folder: Path) -> Collection:
    """With paths as they are stored: relative to `folder`."""
    return Collection(SNAPSHOT, read_parquet(folder / IMAGES), read_parquet(folder / VOTES))
