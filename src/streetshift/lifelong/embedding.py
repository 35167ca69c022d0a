"""From rows of the image table to embedded photos, running the backbone only on what is new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from streetshift.errors import UserError
from streetshift.lifelong.backbones.load import load_backbone
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.examples import Examples, Photo
from streetshift.lifelong.tokens import Encoding, Features, TokenCache
from streetshift.lifelong.views import View, show, to_pixels
from streetshift.runtime.device import autocast, pick_device, pick_dtype
from streetshift.runtime.hashing import derive_seed, file_sha256
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.sources.photos import open_photo

# A shard is the unit of parallel work, and the most that an interruption can lose.
_PHOTOS_PER_SHARD = 128
_GPU_BATCH = 64
# Enough to decode a 6:1 strip, the most elongated frame, without scaling it back up.
_LONGEST_SIDE_IN_SIDES = 3


@dataclass(frozen=True)
class Embedder:
    """Embeds tables with the columns `path`, `sha256` and `city`."""

    encoding: Encoding
    compute: Compute
    view: View = View.PLAIN

    @property
    def cache(self) -> TokenCache:
        precision = pick_dtype(pick_device(self.compute.device), self.compute.precision)
        return TokenCache(self.encoding, self.view, precision)

    def photos(self, images: pd.DataFrame) -> list[Photo]:
        """One photo a row, from the cache where possible."""
        features = self._features(images)
        if self.encoding.mirrored:
            unmirrored = replace(self, encoding=replace(self.encoding, mirrored=False))._features(images)
            features = {
                sha256: {**unmirrored[sha256], "mirrored_summary": mirrored["summary"]}
                for sha256, mirrored in features.items()
            }
        rows = zip(images["sha256"], images["city"], strict=True)
        return [Photo(sha256, city, features[sha256]) for sha256, city in rows]

    def _features(self, images: pd.DataFrame) -> dict[str, Features]:
        features = self.cache.read(images["sha256"])
        missing = images[~images["sha256"].isin(features)].drop_duplicates("sha256")
        if len(missing):
            shards = [
                city[start : start + _PHOTOS_PER_SHARD]
                for _, city in missing[["path", "sha256", "city"]].groupby("city")
                for start in range(0, len(city), _PHOTOS_PER_SHARD)
            ]
            description = f"Embedding {len(missing)} {self.view} photos with {self.encoding.backbone}"
            run_jobs(self._write_shard, shards, description, self.compute.workers)
            features |= self.cache.read(missing["sha256"])
        return features

    def frame(self, path: Path, sha256: str) -> Image.Image:
        """The photo just as the backbone sees it."""
        photo = open_photo(path, _LONGEST_SIDE_IN_SIDES * self.encoding.side)
        # Otherwise another picture would be cached under this hash, for every project.
        if file_sha256(path) != sha256:
            raise UserError(f"Photo {path} has changed since it was prepared. Run `dvc repro`.")
        size = locate(self.encoding.backbone).frame(photo.size, self.encoding.side)
        shown = show(photo, size, self.view, seed=derive_seed(sha256))
        return ImageOps.mirror(shown) if self.encoding.mirrored else shown

    def embed_file(self, path: Path) -> Features:
        """One photo's features, without the cache: photos that are only scored are not met again."""
        photo = open_photo(path, _LONGEST_SIDE_IN_SIDES * self.encoding.side)
        shown = show(
            photo, locate(self.encoding.backbone).frame(photo.size, self.encoding.side), View.PLAIN, 0
        )
        plain, device = (
            replace(self, encoding=replace(self.encoding, mirrored=False)),
            pick_device(self.compute.device),
        )
        (features,) = plain._embed([to_pixels(shown)], device)
        if self.encoding.mirrored:
            features["mirrored_summary"] = self._embed([to_pixels(ImageOps.mirror(shown))], device)[0][
                "summary"
            ]
        return features

    def _write_shard(self, images: pd.DataFrame) -> None:
        rows = zip(images["path"], images["sha256"], strict=True)
        pixels = {sha256: to_pixels(self.frame(Path(path), sha256)) for path, sha256 in rows}
        device = pick_device(self.compute.device)
        # One photo already fills a core, and alone its tokens cannot depend on its neighbours.
        size = _GPU_BATCH if device.type == "cuda" else 1
        embedded: dict[str, Features] = {}
        for _, group in groupby(sorted(pixels, key=lambda h: pixels[h].shape), lambda h: pixels[h].shape):
            hashes = list(group)
            for start in range(0, len(hashes), size):
                batch = hashes[start : start + size]
                embedded |= zip(batch, self._embed([pixels[h] for h in batch], device), strict=True)
        self.cache.write(embedded)

    @torch.no_grad()
    def _embed(self, pixels: Sequence[Tensor], device: torch.device) -> list[Features]:
        backbone = load_backbone(self.encoding.backbone, self.encoding.trainable_blocks).to(device)
        with autocast(device, self.compute.precision):
            fields = backbone(torch.stack(list(pixels)).to(device))
        if self.encoding.mirrored:
            del fields["tokens"]
        stored = {name: values.to("cpu", torch.float16) for name, values in fields.items()}
        if not all(values.isfinite().all() for values in stored.values()):
            raise UserError(f"The backbone {self.encoding.backbone} gives values beyond 16-bit floats.")
        return [
            {
                name: values[row].clone(memory_format=torch.contiguous_format)
                for name, values in stored.items()
            }
            for row in range(len(pixels))
        ]


def labelled(images: pd.DataFrame, dimensions: list[str], photos: Mapping[str, Photo]) -> Examples:
    """Rows of the image table as examples; `photos` is keyed by SHA-256."""
    labels = torch.tensor(images[dimensions].to_numpy(dtype="float32"))
    return Examples.of([photos[sha256] for sha256 in images["sha256"]], labels)
