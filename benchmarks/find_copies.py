"""The copy finder's time and memory on drawn streets, or its recall and errors on your photos.

python benchmarks/find_copies.py [COUNT ...]
python benchmarks/find_copies.py --photos FILE_OR_FOLDER ...
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import measure
from photo_edits import EDITS, encoded
from PIL import Image
from scipy.special import expit

from streetshift.datasets.demo.scenes import CityStyle, Traits, draw_scene
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.vision.copies import SIGNATURE_BYTES, copy_groups, read_signature, signature
from streetshift.vision.photos import open_photo

# Every so many drawn streets, one is a copy of the one before.
COPY_EVERY = 50
PLANTED = "cropped, mirrored, brightness, JPEG"
EDITED_PHOTOS = 200


def drawn_street(rng: np.random.Generator) -> Image.Image:
    """These share their road, windows and trees, so they are harder to tell apart than real streets."""
    style = CityStyle(rng.random(), rng.random() < 0.5, int(rng.integers(45, 105)))
    return draw_scene(Traits(*expit(rng.normal(0, 1.3, 6))), style, rng)


def sign_drawn_streets(count: int, file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Their signatures, and the CPU seconds that each took from its JPEG file."""
    rng = np.random.default_rng(0)
    signatures, seconds = np.empty((count, SIGNATURE_BYTES), np.uint8), np.empty(count)
    photo = drawn_street(rng)
    for row in range(count):
        photo = EDITS[PLANTED](photo, rng) if row % COPY_EVERY == 1 else drawn_street(rng)
        photo.save(file, quality=85)
        start = time.process_time()
        signatures[row] = read_signature(file)
        seconds[row] = time.process_time() - start
    return signatures, seconds


def search(file: Path, count: int) -> tuple[float, np.ndarray]:
    signatures = np.fromfile(file, np.uint8, count * SIGNATURE_BYTES).reshape(count, -1)
    start = time.process_time()
    groups = copy_groups(signatures)
    return time.process_time() - start, groups


def at_scale(file: Path, seconds: np.ndarray) -> None:
    searched = measure(search, file, len(seconds))
    groups = searched.answer
    copies = np.arange(1, len(groups), COPY_EVERY)
    originals = np.delete(groups, copies)
    print(
        f"{len(groups):,} drawn streets, in CPU time\n"
        f"    signatures {seconds.sum():.1f} s, {len(groups) * SIGNATURE_BYTES / 1e6:,.0f} MB; "
        f"search {searched} in all\n"
        f"    {(groups[copies] == groups[copies - 1]).sum():,} of {len(copies):,} copies found; "
        f"{len(originals) - len(set(originals)):,} wrong links; largest group {np.bincount(groups).max()}",
        flush=True,
    )


def on_photos(paths: list[Path]) -> None:
    """Each kind of copy is sought among all the photos. Those that are paired unedited are listed."""
    paths = [path for _, path in sorted({file_sha256(path): path for path in paths}.items())]
    signatures = np.stack([read_signature(path) for path in paths])
    groups = copy_groups(signatures)
    paired = np.flatnonzero(np.bincount(groups) > 1)
    print(f"{len(paths):,} distinct files, {np.isin(groups, paired).sum()} of them in {len(paired)} groups")
    for group in paired:
        print("   ", *(paths[row] for row in np.flatnonzero(groups == group)))
    rng, chosen = np.random.default_rng(0), paths[:EDITED_PHOTOS]
    for name, edit in EDITS.items():
        copies = [signature(encoded(edit(open_photo(path), rng), "JPEG", quality=90)) for path in chosen]
        groups = copy_groups(np.concatenate([signatures, copies]))
        print(f"{name}: {(groups[: len(chosen)] == groups[len(paths) :]).sum()} of {len(chosen)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--photos", nargs="+", type=Path)
    arguments = parser.parse_args()
    if arguments.photos:
        on_photos(list(files_under(arguments.photos)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            signed, spent = sign_drawn_streets(max(arguments.counts), Path(scratch) / "street.jpg")
            signed.tofile(file := Path(scratch) / "signatures")
            for count in arguments.counts:
                at_scale(file, spent[:count])
