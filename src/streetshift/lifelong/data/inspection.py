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
from streetshift.sources.photos import open_photo

Result = TypeVar("Result")

# Large enough that two different photos never decode alike, and small enough to be quick.
_DECODED_SIDE = 128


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


def inspect_photos(paths: pd.Series) -> pd.DataFrame:
    """`sha256` of the file and a hash of its `pixels`, or else a `reason` and `detail`."""
    found = for_each_file(_inspect, paths, "Reading photos")
    return pd.DataFrame(
        found, index=paths.index, columns=["sha256", "pixels", "reason", "detail"], dtype="str"
    )


def _inspect(path: Path | None) -> tuple[str | None, ...]:
    if path is None:
        return None, None, "photo_absent", None
    try:
        photo = open_photo(path, _DECODED_SIDE)
    except UserError as error:
        return None, None, "photo_unreadable", str(error)
    # Copies that differ only in their metadata are the same photo.
    pixels = hashlib.sha256(repr(photo.size).encode() + photo.tobytes()).hexdigest()
    return file_sha256(path), pixels, None, None
