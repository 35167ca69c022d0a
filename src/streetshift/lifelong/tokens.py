"""The token cache: each photo is embedded once, keyed by content, and memory-mapped from then on.

It lies outside DVC, is shared between projects, and can be deleted at any time.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from streetshift.lifelong.backbones.locate import locate
from streetshift.runtime.files import atomic
from streetshift.runtime.hashing import digest

# Raise this whenever a change to views.py or backbones/ alters what is cached. Hashing that code
# instead would throw away hours of embedding over a renamed variable.
_CONTENT_VERSION = 1

Features = dict[str, Tensor]


@dataclass(frozen=True)
class Encoding:
    """Which backbone sees a photo, at what size, and where it is cut."""

    backbone: str
    side: int
    trainable_blocks: int
    # Also summarise the photo's mirror image, at the cost of a second pass.
    mirrored: bool = False


def cache_root() -> Path:
    return Path(os.environ.get("STREETSHIFT_CACHE") or platformdirs.user_cache_path("streetshift"))


class TokenCache:
    """A folder of immutable shards, each holding some photos of one city in 16-bit floats."""

    def __init__(self, encoding: Encoding, view: str, precision: torch.dtype) -> None:
        self.key = digest(
            _CONTENT_VERSION,
            locate(encoding.backbone).fingerprint,
            encoding.side,
            encoding.trainable_blocks,
            encoding.mirrored,
            view,
            str(precision),
        )
        self.folder = cache_root() / "tokens" / self.key[:32]

    def read(self, wanted: Collection[str]) -> dict[str, Features]:
        """Map each SHA-256 that is cached to its features. No tensor is read until it is used."""
        found: dict[str, Features] = {}
        hashes = set(wanted)
        for path in sorted(self.folder.glob("*.safetensors")):
            try:
                with safe_open(path, "pt") as shard:
                    for name in shard.keys():  # noqa: SIM118 (a shard is not iterable)
                        sha256, field = name.split("/")
                        if sha256 in hashes:
                            found.setdefault(sha256, {})[field] = shard.get_tensor(name)
            except SafetensorError:
                # A truncated shard holds nothing that cannot be embedded again.
                path.unlink(missing_ok=True)
        return found

    def write(self, photos: Mapping[str, Features]) -> None:
        with atomic(self.folder / f"{digest(sorted(photos))[:32]}.safetensors") as draft:
            save_file(flatten(photos), draft)


def flatten(photos: Mapping[str, Mapping[str, Tensor]]) -> Features:
    """Name every tensor `<sha256>/<field>`."""
    return {f"{sha256}/{field}": x for sha256, fields in photos.items() for field, x in fields.items()}
