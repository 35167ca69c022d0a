"""Opening every photo once, to learn whether it can be used and what it shows."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.hashing import file_sha256
from streetshift.runtime.progress import track
from streetshift.vision.copies import DECODED_SIDE, copy_groups, signature, stacked
from streetshift.vision.photos import open_photo

Result = TypeVar("Result")


def inspect_photos(paths: pd.Series) -> pd.DataFrame:
    """A file's `sha256`, a hash of its `pixels`, its `signature` and `copy_group`, or else a `reason`.

    Photos that are identical, or edited copies of one another, share a `copy_group`.
    """
    columns = ["sha256", "pixels", "reason", "detail", "signature"]
    found = pd.DataFrame(for_each_file(_inspect, paths, "Reading photos"), paths.index, columns)
    return with_copy_groups(found.astype(dict.fromkeys(columns[:-1], "str")))


def with_copy_groups(found: pd.DataFrame) -> pd.DataFrame:
    """Inspected photos, grouped among themselves. It opens no file."""
    # In an order that the photos alone decide, so that the groups do not depend on ids or rows.
    distinct = found.dropna(subset="pixels").drop_duplicates("pixels").sort_values("pixels")
    pixels = distinct["pixels"].to_numpy()
    groups = pd.Series(pixels[copy_groups(stacked(distinct["signature"]))], pixels)
    return found.assign(copy_group=found["pixels"].map(groups).astype("str"))


def for_each_file(
    function: Callable[[Path | None], Result], paths: pd.Series, description: str
) -> list[Result]:
    """Call `function` with each path, or with None where there is no such file."""

    def call(path: object) -> Result:
        return function(Path(path) if isinstance(path, str) and Path(path).is_file() else None)

    # Hashing, copying and decoding all release the interpreter's lock.
    pool = ThreadPoolExecutor()
    try:
        return list(track(pool.map(call, paths), description, len(paths)))
    finally:
        pool.shutdown(cancel_futures=True)


def _inspect(path: Path | None) -> tuple[object, ...]:
    if path is None:
        return None, None, "photo_absent", None, None
    try:
        photo = open_photo(path, DECODED_SIDE)
    except UserError as error:
        return None, None, "photo_unreadable", str(error), None
    # Copies that differ only in their metadata are the same photo.
    pixels = hashlib.sha256(repr(photo.size).encode() + photo.tobytes()).hexdigest()
    return file_sha256(path), pixels, None, None, signature(photo).tobytes()
