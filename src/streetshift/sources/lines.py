"""Picking lines out of a text file, which is many times faster than parsing it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# Counted from 1, in rising order.
RowNumbers = NDArray[np.intp]

_BLOCK_BYTES = 2**19
_FEED, _RETURN = b"\n\r"


def places_among(wanted: RowNumbers, first: int, rows: int) -> NDArray[np.intp]:
    """Where the wanted rows lie in a stretch of `rows` that starts with the row numbered `first`."""
    start, stop = np.searchsorted(wanted, [first, first + rows])
    return wanted[start:stop] - first


def count_lines(path: Path) -> int | None:
    """None if a carriage return alone ends a line, since `pick_lines` would not see that."""
    lines = 0
    for block in _blocks(path):
        text = np.frombuffer(block, np.uint8)
        if _RETURN in block and ((text[:-1] == _RETURN) & (text[1:] != _FEED)).any():
            return None
        lines += int(np.count_nonzero(text == _FEED))
    return lines


def pick_lines(path: Path, wanted: RowNumbers, at_once: int) -> Iterator[tuple[RowNumbers, pa.Buffer]]:
    """The wanted lines' numbers and their text, about `at_once` at a time."""
    held: list[pa.Array] = []
    first, given, picked = 1, 0, 0
    for block in _blocks(path):
        bounds = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == _FEED) + 1)
        lines = pa.Array.from_buffers(
            pa.large_binary(), len(bounds) - 1, [None, *map(pa.py_buffer, (bounds, block))]
        )
        held.append(lines.take(places_among(wanted, first, len(lines))))
        first, picked = first + len(lines), picked + len(held[-1])
        if picked - given >= at_once or picked == len(wanted) > given:
            yield wanted[given:picked], pa.concat_arrays(held).buffers()[2]
            held, given = [], picked


def _blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, each with its line feed."""
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline():
            yield block if block.endswith(b"\n") else block + b"\n"
