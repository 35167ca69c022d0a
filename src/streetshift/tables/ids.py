"""Finding and sorting millions of text ids.

pandas would make a Python object of each, and Arrow would build its hash table anew for every batch. So ids
are handled as 64-bit numbers, and their text is looked at only to confirm a match or to break a tie.
"""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_BYTES_AT_ONCE = 2**19


class IdIndex:
    """The positions of distinct ids."""

    def __init__(self, ids: pd.Series) -> None:
        self._ids = contiguous(ids)
        for seed in count():
            hashes = _hashes(self._ids, seed)
            order = np.argsort(hashes)
            hashes = hashes[order]
            if not (shared := np.flatnonzero(hashes[1:] == hashes[:-1])).size:
                break
            if not ids.iloc[order[np.union1d(shared, shared + 1)]].is_unique:
                raise ValueError("Ids repeat.")
        self._seed = seed
        # Every search ends at the last entry, if not before.
        self._hashes = np.append(hashes, np.uint64(2**64 - 1))
        self._positions = np.append(order.astype(np.int32), np.int32(-1))
        # Hashes are spread evenly, so their leading bits say where to start, to within a step or two.
        self._shift = 63 - (len(ids) // 2).bit_length()
        sizes = np.bincount((hashes >> self._shift).view(np.int64) + 1, minlength=2 ** (64 - self._shift))
        self._starts = np.cumsum(sizes, out=sizes).astype(np.int32)

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, ids: pd.Series) -> NDArray[np.intp]:
        """-1 for an id that is missing or unknown."""
        sought = contiguous(ids)
        positions = self._by_hash(_hashes(sought, self._seed))
        same = pc.equal(self._ids.take(pa.array(positions, mask=positions < 0)), sought)
        return np.where(same.fill_null(False).to_numpy(zero_copy_only=False), positions, -1).astype(np.intp)

    def _by_hash(self, hashes: NDArray[np.uint64]) -> NDArray[np.int32]:
        entries = self._starts.take((hashes >> self._shift).view(np.int64)).astype(np.intp)
        behind = np.flatnonzero(self._hashes.take(entries) < hashes)
        while behind.size:
            entries[behind] += 1
            behind = behind[self._hashes.take(entries[behind]) < hashes[behind]]
        return np.where(self._hashes.take(entries) == hashes, self._positions.take(entries), -1)


class RowFinder:
    """Where a file's ids were on one reading, so that the next can skip the rows that it does not need."""

    def __init__(self, batches: Iterable[pd.Series]) -> None:
        """The index of each batch of ids holds their row numbers."""
        self._batches = [(ids.index, _tags(ids)) for ids in batches]

    def rows_of(self, ids: pd.Series) -> NDArray[np.intp]:
        """Every row with one of `ids`, and a few others."""
        # One flag for each value of a tag's leading bits. At most one in 32 is set.
        bits = min(32, len(ids).bit_length() + 5)
        is_wanted = np.zeros(2**bits, dtype=bool)
        is_wanted[_tags(ids) >> (32 - bits)] = True
        return np.concatenate([rows[is_wanted[tags >> (32 - bits)]] for rows, tags in self._batches])


def repeated_ids(ids: pd.Series) -> pd.Series:
    """`ids.duplicated()`, in a fraction of its time and memory."""
    hashes = _hashes(contiguous(ids), 0)
    ordered = np.sort(hashes)
    repeated = pd.Series(False, index=ids.index)
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        suspects = np.flatnonzero(np.isin(hashes, shared))
        repeated.iloc[suspects] = ids.iloc[suspects].duplicated().to_numpy()
    return repeated


def id_order(ids: pd.Series) -> NDArray[np.intp]:
    """The order that sorts distinct ids. Numbers sort many times faster than text."""
    text = contiguous(ids)
    keys = _sort_keys(text)
    order = np.argsort(keys)
    keys = keys[order]
    is_tied = np.append(keys[1:] == keys[:-1], False)[: len(keys)]
    tied = np.flatnonzero(is_tied | np.roll(is_tied, 1))
    ties = pa.table({"key": keys[tied], "id": text.take(order[tied])})
    order[tied] = order[tied][pc.sort_indices(ties, [(name, "ascending") for name in ("key", "id")])]
    return order


def contiguous(text: pd.Series) -> pa.Array:
    """In one piece, or Arrow would join the pieces again for every selection of rows."""
    array = pa.array(text.astype("str").array)
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def _sort_keys(ids: pa.Array) -> NDArray[np.uint64]:
    """The first eight of the bytes in which the ids differ, such as those after a common prefix."""
    varies = np.zeros(_width(ids), dtype=bool)
    first = None
    for _, block in _blocks(ids):
        first = block[0] if first is None else first
        varies |= (block != first).any(axis=0)
    places = np.flatnonzero(varies)[:8]
    keys = np.zeros((len(ids), 8), dtype=np.uint8)
    for rows, block in _blocks(ids):
        keys[rows, : len(places)] = block[:, places]
    return keys.view(">u8").ravel().astype(np.uint64)


def _tags(ids: pd.Series) -> NDArray[np.uint32]:
    return (_hashes(contiguous(ids), 0) >> 32).astype(np.uint32)


def _hashes(ids: pa.Array, seed: int) -> NDArray[np.uint64]:
    """Multilinear hashing: the length and each four bytes, times random numbers, summed modulo 2^64."""
    ids = ids.fill_null("") if ids.null_count else ids
    # The generator draws in order, so that an id has one hash whatever the longest id beside it.
    factors = np.random.default_rng(seed).bit_generator.random_raw(_width(ids) // 4 + 1)
    hashes = pc.binary_length(ids).to_numpy().astype(np.uint64) * factors[0]
    for rows, block in _blocks(ids):
        hashes[rows] += block.view(np.uint32).astype(np.uint64) @ factors[1:]
    return np.asarray(hashes)


def _width(ids: pa.Array) -> int:
    return 4 * -(-(pc.max(pc.binary_length(ids)).as_py() or 1) // 4)


def _blocks(ids: pa.Array) -> Iterator[tuple[slice, NDArray[np.uint8]]]:
    """The ids' bytes as rows of one width, ending in zeros, in blocks that fit the processor's cache."""
    width = _width(ids)
    step = max(1, _BYTES_AT_ONCE // width)
    for start in range(0, len(ids), step):
        padded = pc.ascii_rpad(ids[start : start + step], width, "\0")
        block = np.frombuffer(padded.buffers()[2], np.uint8, len(padded) * width).reshape(-1, width)
        yield slice(start, start + step), block
