"""Finding photos that are edited copies of one another: resized, cropped, mirrored, retoned or marked.

Each photo is reduced to a signature: a thumbnail, and a code for the surroundings of each of its clearest
blobs. Codes that share a hash bucket propose a pair, the blobs align it, and the thumbnails decide.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from streetshift.vision.photos import open_photo

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Record = NDArray[np.void]

# Ask `open_photo` for this size: a larger one adds nothing to a signature.
DECODED_SIDE = 128

_THUMBNAIL = 32
# Blobs are sought in a view of about this many pixels a side, at these scales in its pixels.
_VIEW = 72
_SCALES = 1.2 * 1.26 ** np.arange(10)
_BLOBS_A_VIEW = 32
# In grey levels. Anything fainter is noise.
_FAINTEST = 0.4
# A code describes a square that reaches this many times a blob's scale from its centre.
_REACH = 5.0
_PATCH = 16
# In a picture too smooth for many blobs, patches at these places still match in an uncropped copy.
_STAND_INS = np.array([(0.35, 0.35), (0.35, 0.65), (0.65, 0.35), (0.65, 0.65), (0.5, 0.5)])

# Pairs are (y, x). `centre` and `size` are in 255ths of the frame, and a slot without a blob has no size.
_BLOB = np.dtype(
    [("code", "<u8"), ("centre", "u1", 2), ("size", "u1", 2), ("flipped", "?", 2), ("transposed", "?")]
)
_SIGNATURE = np.dtype([("thumbnail", "u1", (_THUMBNAIL, _THUMBNAIL)), ("blobs", _BLOB, 2 * _BLOBS_A_VIEW)])
SIGNATURE_BYTES = _SIGNATURE.itemsize

# Each table is keyed by some of a code's coarsest bits, which edits change least.
_TABLES, _KEY_BITS, _COARSE_BITS = 32, 24, 48
# An odd multiplier that spreads a key into a word's high bits.
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
# These two bound the work for one photo, however many others look like it.
_BUCKET_NEIGHBOURS, _PROPOSALS = 4, 6
# Of the 64 bits of two codes, how many may differ to propose a pair, and to align it.
_PROPOSING_BITS, _ALIGNING_BITS = 12, 18
# A bucket this full holds a common pattern or many copies of one photo. Only the copies match so closely.
_CROWDED_BUCKET, _CROWDED_BITS = 16, 4
# How many blobs must agree on an alignment.
_MIN_ALIGNED = 4
# The most that one side of a frame may be magnified by cropping.
_MAX_ZOOM = 2.0

# The shared part of two frames is compared in _BLOCKS x _BLOCKS blocks of _BLOCK x _BLOCK samples.
_BLOCKS, _BLOCK = 5, 6
# At the rim, one thumbnail has blurred in what the other lacks.
_MARGIN = 0.05
_MIN_CORRELATION = 0.8
# A block counts if its detail passes these grey levels and is more than slight beside the picture's mean.
# It is evidence of a copy only if its detail is clear.
_FAINTEST_DETAIL, _SLIGHT, _CLEAR = 0.3, 0.05, 0.15
# Of the blocks that count, the share that must agree. A watermark may spoil the rest.
_MIN_SHARE, _PLAIN_SHARE = 0.6, 0.8
# Captions along two edges fill ten blocks.
_MIN_BLOCKS, _SURE_BLOCKS = 3, 11
_CROWD = 8


class _Likeness(IntEnum):
    NONE = 0
    # Alike, but with little detail to tell by.
    PLAIN = 1
    SURE = 2


def read_signature(path: Path) -> Bytes:
    return signature(open_photo(path, DECODED_SIDE))


def signature(photo: Image.Image) -> Bytes:
    """SIGNATURE_BYTES bytes. Saved models store them, so their meaning must not change."""
    grey = photo.convert("L")
    grey = grey.reduce(max(1, min(grey.size) // (2 * _VIEW))).convert("F")
    record = np.zeros(1, _SIGNATURE)
    record["thumbnail"] = _resized(grey, _THUMBNAIL, _THUMBNAIL).round().clip(0, 255)
    # A crop keeps shapes in the view with the photo's proportions, and a stretch keeps them in the square.
    stretch = np.clip(np.sqrt(grey.width / grey.height), 0.5, 2)
    for view, factor in enumerate((stretch, 1)):
        blobs = _blobs(_resized(grey, round(_VIEW * factor), round(_VIEW / factor)))
        record["blobs"][0, view * _BLOBS_A_VIEW :][: len(blobs)] = blobs
    return record.view(np.uint8)


def stacked(signatures: Iterable[bytes]) -> Bytes:
    """Signatures that were stored as bytes, one a row."""
    return np.frombuffer(b"".join(signatures), np.uint8).reshape(-1, SIGNATURE_BYTES)


def copy_groups(signatures: Bytes) -> Indices:
    """For each row of signatures, the first row that it is a copy of, directly or through others, or itself.

    A picture with next to no detail is a copy of nothing.
    """
    records = np.ascontiguousarray(signatures).reshape(-1).view(_SIGNATURE)
    groups, plain = DisjointSet(range(len(records))), []
    for first, second in _proposals(records["blobs"]).tolist():
        if not groups.connected(first, second):
            likeness = _likeness(records[first], records[second])
            if likeness is _Likeness.SURE:
                groups.merge(first, second)
            elif likeness is _Likeness.PLAIN:
                plain.append((first, second))
    # Black frames with one caption match as well as copies of a plain picture do, but they come in crowds.
    crowds = DisjointSet(row for pair in plain for row in pair)
    for first, second in plain:
        crowds.merge(first, second)
    for first, second in plain:
        if crowds.subset_size(first) <= _CROWD:
            groups.merge(first, second)
    roots = [groups[row] for row in range(len(records))]
    _, firsts, group = np.unique(roots, return_index=True, return_inverse=True)
    return np.asarray(firsts[group])


def _resized(grey: Image.Image, width: int, height: int) -> Floats:
    return np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC))


def _sampler(positions: NDArray[np.floating], blur: float | NDArray[np.floating], length: int) -> Floats:
    """Gaussian weights that read a line of pixels at `positions`, in pixels from its edge."""
    positions = np.clip(positions, 0.5, length - 0.5).astype(np.float32)
    distances = (positions[..., None] - np.arange(0.5, length, dtype=np.float32)) / np.float32(blur)
    # The floor keeps clear of subnormal numbers, which are many times slower.
    weights = np.exp(np.maximum(-0.5 * distances * distances, -20))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


@lru_cache(maxsize=128)
def _blurs(length: int) -> Floats:
    return np.stack([_sampler(np.arange(0.5, length), scale, length) for scale in _SCALES])


def _blobs(view: Floats) -> Record:
    """The strongest peaks of the Hessian's determinant over position and scale, each with its code."""
    height, width = view.shape
    smooth = _blurs(height) @ view @ _blurs(width).transpose(0, 2, 1)
    down, across = np.diff(smooth[:, :, 1:-1], 2, axis=1), np.diff(smooth[:, 1:-1], 2, axis=2)
    slope = smooth[:, 2:] - smooth[:, :-2]
    twist = (slope[:, :, 2:] - slope[:, :, :-2]) / 4
    response = (down * across - twist * twist) * (_SCALES**4).astype(np.float32)[:, None, None]

    highest = response
    for _ in range(3):
        highest = np.moveaxis(np.maximum(np.maximum(highest[:-2], highest[2:]), highest[1:-1]), 0, -1)
    inner = response[1:-1, 1:-1, 1:-1]
    peaks = np.argwhere((inner == highest) & (inner > _FAINTEST**2)) + 1
    at = response[tuple(peaks.T)]
    # Taking the best of each ninth of the frame in turn keeps a caption or a dashboard from using every slot.
    ninth = 3 * (3 * peaks[:, 1] // height) + 3 * peaks[:, 2] // width
    rank = ((ninth[:, None] == ninth) & (at[:, None] < at)).sum(axis=1)
    chosen = np.lexsort((-at, rank))[:_BLOBS_A_VIEW]
    peaks, at = peaks[chosen], at[chosen, None]

    # The top of a parabola through each peak and its two neighbours.
    before, after = (response[tuple((peaks[:, None] + step * np.eye(3, dtype=int)).T)].T for step in (-1, 1))
    exact = peaks + (after - before) / (2 * np.maximum(2 * at - before - after, 1e-6))
    scales = _SCALES[0] * (_SCALES[1] / _SCALES[0]) ** exact[:, 0]
    centres = exact[:, 1:] + 1.5
    centres = np.concatenate([centres, _STAND_INS * view.shape])[:_BLOBS_A_VIEW]
    scales = np.concatenate([scales, np.full(len(_STAND_INS), _SCALES[6])])[:_BLOBS_A_VIEW]
    blobs = np.zeros(len(centres), _BLOB)
    blobs["code"], blobs["flipped"], blobs["transposed"] = _codes(view, centres, _REACH * scales)
    blobs["centre"] = (255 * centres / view.shape).round()
    blobs["size"] = (255 * _REACH * scales[:, None] / view.shape).round().clip(1, 255)
    return blobs


_OFFSETS = np.linspace(-1, 1, _PATCH)
_WAVES = np.cos(np.pi * np.arange(10)[:, None] * (np.arange(_PATCH) + 0.5) / _PATCH).astype(np.float32)
# The lowest frequencies first. Three are left out: the mean, and the two slopes that orient a patch.
_DOWN, _ACROSS = np.array(sorted(np.ndindex(10, 10), key=lambda wave: np.hypot(*wave))[3:67]).T


def _codes(
    view: Floats, centres: NDArray[np.floating], reaches: NDArray[np.floating]
) -> tuple[NDArray[np.uint64], NDArray[np.bool_], NDArray[np.bool_]]:
    """The signs of each patch's cosine transform, and how it was flipped and transposed beforehand.

    A patch is first made to darken downwards and, more steeply, rightwards. Its code is then the same in
    a mirrored photo, and in one that has lost its EXIF rotation.
    """
    blur = reaches[:, None, None] / _PATCH
    rows, columns = (
        _WAVES @ _sampler(centres[:, [axis]] + reaches[:, None] * _OFFSETS, blur, view.shape[axis])
        for axis in (0, 1)
    )
    spectra = rows @ view @ columns.transpose(0, 2, 1)
    slopes = spectra[:, [1, 0], [0, 1]]
    flipped, transposed = slopes < 0, np.abs(slopes[:, 0]) > np.abs(slopes[:, 1])
    signs = np.where(flipped[:, :, None], -1, 1) ** np.arange(len(_WAVES))
    spectra = spectra * signs[:, 0, :, None] * signs[:, 1, None, :]
    bits = np.where(transposed[:, None], spectra[:, _ACROSS, _DOWN], spectra[:, _DOWN, _ACROSS]) > 0
    codes = np.ascontiguousarray(np.packbits(bits, axis=1, bitorder="little")).view("<u8")[:, 0]
    return codes, flipped, transposed


def _matching_codes(codes: NDArray[np.uint64]) -> Iterator[tuple[Indices, Indices]]:
    """Batches of the positions of two nearly equal codes, the lower first. A match can come many times."""
    positions = np.arange(len(codes), dtype=np.uint64)
    position_bits = np.uint64((1 << len(codes).bit_length()) - 1)
    # The legacy generator's stream is frozen, so every version of NumPy finds the same copies.
    random = np.random.RandomState(0)
    for _ in range(_TABLES):
        mask = np.uint64(sum(1 << int(bit) for bit in random.permutation(_COARSE_BITS)[:_KEY_BITS]))
        # Sorting keys that carry their positions is many times quicker than `argsort`.
        keys = np.sort((codes & mask) * _SCATTER & ~position_bits | positions)
        order = (keys & position_bits).view(np.int64)
        ordered = codes[order]
        buckets = np.cumsum(np.diff(ordered & mask, prepend=np.uint64(0)) != 0)
        crowded = (np.bincount(buckets) > _CROWDED_BUCKET)[buckets]
        limits = np.where(crowded, np.uint8(_CROWDED_BITS), np.uint8(_PROPOSING_BITS))
        for step in range(1, _BUCKET_NEIGHBOURS + 1):
            unlike = ordered[step:] ^ ordered[:-step]
            near = np.flatnonzero((unlike & mask == 0) & (np.bitwise_count(unlike) <= limits[step:]))
            yield order[near], order[near + step]


def _proposals(blobs: Record) -> Indices:
    """Pairs of photos in which two blobs or more have nearly the same code, the best supported first."""
    count, slots = blobs.shape
    photo, slot = np.nonzero(blobs["size"][..., 0])
    matches = np.concatenate(
        [
            ((photo[first] * count + photo[second]) * slots + slot[first])[photo[first] != photo[second]]
            for first, second in _matching_codes(blobs["code"][photo, slot])
        ]
    )
    # Sorting in place takes a fraction of the memory that `np.unique` does.
    matches.sort()
    matches = matches[_starts_run(matches)]
    matches //= slots
    supported = matches[1:][~_starts_run(matches)[1:]]
    keys, support = np.unique(supported, return_counts=True)
    keys = keys[np.argsort(-support, kind="stable")]
    pairs = np.column_stack(np.divmod(keys, max(count, 1)))
    # A pair stands if it is among the best supported of either photo.
    order = np.argsort(pairs.ravel(), kind="stable")
    photos = pairs.ravel()[order]
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(photos, photos)
    return np.asarray(pairs[rank.reshape(-1, 2).min(axis=1) < _PROPOSALS])


def _starts_run(ordered: Indices) -> NDArray[np.bool_]:
    starts = np.ones(len(ordered), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def _likeness(first: Record, second: Record) -> _Likeness:
    return max(
        _compare(first["thumbnail"], turned["thumbnail"], *alignment)
        if (alignment := _align(first["blobs"], turned["blobs"]))
        else _Likeness.NONE
        for turned in (second, _transposed(second))
    )


def _transposed(record: Record) -> Record:
    turned = np.zeros((), _SIGNATURE)
    turned["blobs"] = record["blobs"]
    turned["thumbnail"] = record["thumbnail"].T
    for field in ("centre", "size", "flipped"):
        turned["blobs"][field] = record["blobs"][field][:, ::-1]
    turned["blobs"]["transposed"] ^= True
    return turned


def _align(first: Record, second: Record) -> tuple[NDArray[np.floating], NDArray[np.floating]] | None:
    """The zoom and shift, as (y, x), that take the first frame to the second. A mirror's zoom is negative."""
    distances = np.bitwise_count(first["code"][:, None] ^ second["code"])
    comparable = first["transposed"][:, None] == second["transposed"]
    distances[~comparable | (first["size"][:, :1] == 0) | (second["size"][:, 0] == 0)] = 64
    near = np.flatnonzero(distances.min(axis=1) <= _ALIGNING_BITS)
    if len(near) < _MIN_ALIGNED:
        return None
    first, second = first[near], second[distances.argmin(axis=1)[near]]
    source, target = first["centre"] / 255, second["centre"] / 255
    # Each matched blob suggests a whole alignment. The one that most others agree with is refined.
    zooms = second["size"] / first["size"] * np.where(first["flipped"] == second["flipped"], 1, -1)
    steps = source - source[:, None]
    errors = np.abs(target - target[:, None] - zooms[:, None] * steps)
    agree = ((errors < 0.03 + 0.2 * np.abs(steps)) & (zooms[:, None] * zooms > 0)).all(axis=2)
    best = agree.sum(axis=1).argmax()
    kept = agree[best]
    for tolerance in (0.04, 0.02, 0.012):
        if np.count_nonzero(kept) < _MIN_ALIGNED:
            return None
        middle, target_middle = source[kept].mean(axis=0), target[kept].mean(axis=0)
        spread = source[kept] - middle
        # The suggested zoom settles an axis along which the blobs do not spread.
        zoom = ((spread * target[kept]).sum(axis=0) + 1e-3 * zooms[best]) / ((spread**2).sum(axis=0) + 1e-3)
        shift = target_middle - zoom * middle
        kept = (np.abs(zoom * source + shift - target) < tolerance).all(axis=1)
    return zoom, shift


_GRID = np.arange(0.5, _BLOCKS * _BLOCK)
_POLYNOMIALS = np.linalg.qr(np.vander(np.arange(_BLOCK), increasing=True))[0]
_BASIS = np.kron(_POLYNOMIALS, _POLYNOMIALS) / _BLOCK
_DEGREES = np.indices((_BLOCK, _BLOCK)).sum(axis=0).ravel()
_INNER = np.pad(np.ones((_BLOCKS - 2, _BLOCKS - 2), bool), 1).ravel()


def _compare(
    first: Bytes, second: Bytes, zoom: NDArray[np.floating], shift: NDArray[np.floating]
) -> _Likeness:
    """Two thumbnails are alike if most blocks of their shared part that have any detail agree."""
    low, high = np.sort([-shift / zoom, (1 - shift) / zoom], axis=0).clip(0, 1)
    if min(*(high - low), *((high - low) * np.abs(zoom))) < 1 / _MAX_ZOOM:
        return _Likeness.NONE
    positions = low[:, None] + (high - low)[:, None] * (_MARGIN + (1 - 2 * _MARGIN) * _GRID / len(_GRID))
    blur = 0.7 / np.minimum(np.abs(zoom), 1)
    terms = []
    for thumbnail, at, width in (
        (first, positions, blur),
        (second, zoom[:, None] * positions + shift[:, None], blur * np.abs(zoom)),
    ):
        rows, columns = _sampler(_THUMBNAIL * at, width[:, None, None], _THUMBNAIL)
        shared = rows @ thumbnail @ columns.T
        blocks = shared.reshape(_BLOCKS, _BLOCK, _BLOCKS, _BLOCK).swapaxes(1, 2).reshape(_BLOCKS**2, -1)
        terms.append(blocks @ _BASIS)
    # Detail is what a quadratic leaves of a block: every sky and every vignette has its slopes and curves.
    shading, detail = (np.array(terms)[..., degree < _DEGREES] for degree in (0, 2))
    alike = _correlated(*shading) & _correlated(*detail)
    contrasts = np.linalg.norm(detail, axis=2)
    usual = contrasts.mean(axis=1, keepdims=True)
    detailed = (contrasts > np.maximum(_FAINTEST_DETAIL, _SLIGHT * usual)).any(axis=0)
    evidence = alike & (contrasts > np.maximum(_FAINTEST_DETAIL, _CLEAR * usual)).all(axis=0)
    if evidence.sum() < _MIN_BLOCKS or alike[detailed].mean() < _MIN_SHARE:
        return _Likeness.NONE
    if evidence.sum() >= _SURE_BLOCKS and evidence[_INNER].sum() >= _MIN_BLOCKS:
        return _Likeness.SURE
    return _Likeness.PLAIN if alike[detailed].mean() >= _PLAIN_SHARE else _Likeness.NONE


def _correlated(first: Floats, second: Floats) -> NDArray[np.bool_]:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(axis=1) > _MIN_CORRELATION * lengths)
