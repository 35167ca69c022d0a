"""Finding millions of text ids among millions more.

pandas would make a Python object of each, and Arrow would build its hash table anew for every batch. So ids
are looked up by a 64-bit hash, and every match is then confirmed on the text.
"""

from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_BYTES_AT_ONCE = 2**20


class IdIndex:
    """The positions of distinct ids."""

    def __init__(self, ids: pd.Series) -> None:
        self._ids = contiguous(ids)
        for seed in count():
            self._seed, self._hashes = seed, pd.Index(_hashes(self._ids, seed), copy=False)
            if self._hashes.is_unique:
                break
            if not ids[self._hashes.duplicated(keep=False)].is_unique:
                raise ValueError("Ids repeat.")

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, ids: pd.Series) -> NDArray[np.intp]:
        """-1 for an id that is missing or unknown."""
        sought = contiguous(ids)
        positions = self._hashes.get_indexer(_hashes(sought, self._seed))
        same = pc.equal(self._ids.take(pa.array(positions, mask=positions < 0)), sought)
        return np.where(same.fill_null(False).to_numpy(zero_copy_only=False), positions, -1)


def repeated_ids(ids: pd.Series) -> pd.Series:
    """`ids.duplicated()`, in a fraction of its time and memory."""
    hashes = _hashes(contiguous(ids), 0)
    ordered = np.sort(hashes)
    repeated = pd.Series(False, index=ids.index)
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        suspects = np.flatnonzero(np.isin(hashes, shared))
        repeated.iloc[suspects] = ids.iloc[suspects].duplicated().to_numpy()
    return repeated


def contiguous(text: pd.Series) -> pa.Array:
    """In one piece, or Arrow would join the pieces again for every selection of rows."""
    array = pa.array(text.astype("str").array)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _hashes(ids: pa.Array, seed: int) -> NDArray[np.uint64]:
    """Multilinear hashing: the length and each four bytes, times random numbers, summed modulo 2^64."""
    ids = ids.fill_null("") if ids.null_count else ids
    lengths = pc.binary_length(ids).to_numpy()
    words = -(-int(lengths.max(initial=1)) // 4)
    # The generator draws in order, so that an id has one hash whatever the longest id beside it.
    factors = np.random.default_rng(seed).bit_generator.random_raw(words + 1)
    hashes = lengths.astype(np.uint64) * factors[0]
    step = max(1, _BYTES_AT_ONCE // (4 * words))
    for start in range(0, len(ids), step):
        padded = pc.ascii_rpad(ids[start : start + step], 4 * words, "\0")
        text = np.frombuffer(padded.buffers()[2], np.uint32, len(padded) * words).reshape(-1, words)
        hashes[start : start + step] += text.astype(np.uint64) @ factors[1:]
    return np.asarray(hashes)
