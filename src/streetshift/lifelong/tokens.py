"""The token cache: each photo is embedded once, keyed by content, and memory-mapped from then on.

It lies outside DVC, is shared between projects, and can be deleted at any time.
"""

import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from filelock import FileLock

from streetshift.errors import UserError
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.token_file import CachedFeatures, Features, file_name, open_files, write_file
from streetshift.runtime.environment import cache_root
from streetshift.runtime.files import remove_drafts
from streetshift.runtime.hashing import digest

# Raise this whenever a change to photos.py, views.py or backbones/ alters what is cached. Hashing that
# code instead would throw away hours of embedding over a renamed variable.
_CONTENT_VERSION = 4


@dataclass(frozen=True)
class Encoding:
    """Which backbone sees a photo, at what size, and where it is cut."""

    backbone: str
    side: int
    trainable_blocks: int
    # Also keep the units of the photo's mirror image, at the cost of a second pass.
    mirrored: bool = False


class TokenCache:
    """A folder of immutable files, each holding some photos of one city in 16-bit floats."""

    def __init__(self, encoding: Encoding, view: str, precision: str) -> None:
        self.key = digest(
            _CONTENT_VERSION,
            locate(encoding.backbone).fingerprint,
            encoding.side,
            encoding.trainable_blocks,
            encoding.mirrored,
            view,
            precision,
        )
        self.folder = cache_root() / "tokens" / self.key[:32]

    def read(self, wanted: Collection[str]) -> dict[str, Features]:
        """Map each SHA-256 that is cached to its features. Only the files that hold one stay mapped."""
        found: dict[str, Features] = {}
        hashes = set(wanted)
        for file in open_files(self.folder):
            found |= {h: CachedFeatures(file, row) for row, h in enumerate(file.hashes) if h in hashes}
        return found

    @contextmanager
    def claim(self, hashes: Collection[str]) -> Iterator[bool]:
        """Wait for any process that is embedding these photos, and say whether they are still needed."""
        name = file_name(hashes)
        with FileLock(self.folder / "locks" / f"{name}.lock"):
            remove_drafts(self.folder / name)
            yield not (self.folder / name).is_file()

    def require_room(self, sample: Features, photos: int) -> None:
        needed = photos * sum(values.nbytes for values in sample.values())
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise UserError(
                f"{photos:,} photos need {needed / 1e9:.3g} GB in {cache_root()}, which has "
                f"{free / 1e9:.3g} GB free. Make room, or set STREETSHIFT_CACHE to a folder on a larger disk."
            )

    def write(self, photos: Mapping[str, Features]) -> None:
        write_file(self.folder, photos)
