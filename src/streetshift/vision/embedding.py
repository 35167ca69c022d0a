"""From rows of the image table to embedded photos, running the backbone only on what is new."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd
import torch
from PIL import Image, ImageOps

from streetshift.errors import UserError
from streetshift.runtime.device import autocast, pick_device, pick_dtype, send
from streetshift.runtime.hashing import derive_seed, file_sha256
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.vision.backbones.load import inference_backbone
from streetshift.vision.backbones.locate import locate
from streetshift.vision.photos import open_photo
from streetshift.vision.tokens import Encoding, Features, Photo, TokenCache
from streetshift.vision.views import View, show, to_pixels

Item = TypeVar("Item")
Decoded = TypeVar("Decoded")

# A file is the unit of parallel work, and the most that an interruption can lose.
_PHOTOS_A_FILE = 128
# One photo already fills a core, and alone its tokens cannot depend on its neighbours.
_BATCH_SIZES = {"cpu": 1, "cuda": 32}
# Enough to decode a 6:1 strip, the most elongated frame, without scaling it back up.
_LONGEST_SIDE_IN_SIDES = 3


def with_precision_settled(compute: Compute) -> Compute:
    """`auto` as it is here. A worker on other hardware would otherwise fill another cache than is read."""
    if compute.precision != "auto":
        return compute
    reduced = pick_dtype(pick_device(compute.device), compute.precision) == torch.bfloat16
    return compute.model_copy(update={"precision": "bfloat16" if reduced else "float32"})


def decoded_ahead(decode: Callable[[Item], Decoded], items: Iterable[Item]) -> Iterator[Decoded]:
    """`map` in a thread, so that a GPU works on one batch while the next is decoded."""
    with ThreadPoolExecutor(1) as thread:
        yield from thread.map(decode, items)


@dataclass(frozen=True)
class Embedder:
    """Embeds tables with the columns `path`, `sha256` and `city`."""

    encoding: Encoding
    compute: Compute
    view: View = View.PLAIN

    @cached_property
    def cache(self) -> TokenCache:
        return TokenCache(self.encoding, self.view, with_precision_settled(self.compute).precision)

    def photos(self, images: pd.DataFrame) -> list[Photo]:
        """One photo a row, from the cache where possible."""
        passes: list[Mapping[str, Any]] = [embedder._cached(images) for embedder in self._passes()]
        if self.encoding.mirrored:
            passes = [{sha256: ChainMap(*(found[sha256] for found in passes)) for sha256 in passes[0]}]
        rows = zip(images["sha256"].tolist(), images["city"].astype("category"), strict=True)
        return [Photo(sha256, city, passes[0][sha256]) for sha256, city in rows]

    def frame(self, path: Path, sha256: str | None = None) -> Image.Image:
        """The photo as the backbone sees it. A file that no longer has the given hash is refused."""
        backbone, side = locate(self.encoding.backbone), self.encoding.side
        preprocessing = backbone.preprocessing
        # Decoded in full, a squashed photo has the very pixels that transformers would give the model.
        photo = open_photo(path, None if preprocessing.squashes else _LONGEST_SIDE_IN_SIDES * side)
        # Otherwise another picture would be cached under this hash, for every project.
        if sha256 is not None and file_sha256(path) != sha256:
            raise UserError(f"Photo {path} has changed since it was prepared. Run `dvc repro`.")
        return show(photo, backbone.frame(photo.size, side), self.view, derive_seed(sha256), preprocessing)

    def embed(self, frames: Iterable[tuple[str, Image.Image]]) -> dict[str, Features]:
        """Named frames' features, without the cache: photos that are only scored are not met again."""
        embedded: dict[str, dict[str, torch.Tensor]] = {}
        for batch in self._batches(frames):
            for embedder in self._passes():
                for name, features in embedder._run_backbone(batch).items():
                    embedded.setdefault(name, {}).update(features)
        return dict(embedded)

    def _passes(self) -> list[Self]:
        """The mirror image has a cache of its own, so that methods with and without it share the tokens."""
        plain = replace(self, encoding=replace(self.encoding, mirrored=False))
        return [plain, self] if self.encoding.mirrored else [self]

    def _cached(self, images: pd.DataFrame) -> dict[str, Features]:
        features = self.cache.read(images["sha256"])
        absent = [sha256 not in features for sha256 in images["sha256"].tolist()]
        missing = images.loc[absent, ["path", "sha256", "city"]]
        if missing.empty:
            return features
        # In an order that depends on the photos alone, so that two runs at once make the same files.
        missing = missing.sort_values(["city", "sha256"]).drop_duplicates("sha256")
        missing["to_go"] = range(len(missing), 0, -1)
        files = [
            city[start : start + _PHOTOS_A_FILE]
            for _, city in missing.groupby("city")
            for start in range(0, len(city), _PHOTOS_A_FILE)
        ]
        description = f"Embedding {len(missing):,} {self.view} photos with {self.encoding.backbone}"
        settled = replace(self, compute=with_precision_settled(self.compute))
        run_jobs(settled._fill, files, description, self.compute)
        features |= self.cache.read(missing["sha256"])
        if any(sha256 not in features for sha256 in missing["sha256"]):
            raise UserError(
                f"Photos that were just embedded are not in {self.cache.folder}. "
                "It was emptied meanwhile, or is not shared with the workers."
            )
        return features

    def _fill(self, images: pd.DataFrame) -> None:
        with self.cache.claim(images["sha256"]) as needed:
            if not needed:
                return
            rows = zip(images["path"], images["sha256"], strict=True)
            frames = decoded_ahead(lambda row: (row[1], self.frame(Path(row[0]), row[1])), rows)
            embedded: dict[str, Features] = {}
            for number, batch in enumerate(self._batches(frames)):
                embedded |= self._run_backbone(batch)
                if number == 0:
                    self.cache.require_room(next(iter(embedded.values())), int(images["to_go"].max()))
            self.cache.write(embedded)

    def _batches(self, frames: Iterable[tuple[str, Image.Image]]) -> Iterator[dict[str, Image.Image]]:
        """Frames of one shape, each batch as soon as it is full."""
        size = _BATCH_SIZES[pick_device(self.compute.device).type]
        by_shape: dict[tuple[int, int], dict[str, Image.Image]] = {}
        for name, frame in frames:
            by_shape.setdefault(frame.size, {})[name] = frame
            if len(by_shape[frame.size]) == size:
                yield by_shape.pop(frame.size)
        yield from by_shape.values()

    @torch.no_grad()
    def _run_backbone(self, frames: Mapping[str, Image.Image]) -> dict[str, Features]:
        encoding, device = self.encoding, pick_device(self.compute.device)
        dtype = pick_dtype(device, self.compute.precision)
        backbone = inference_backbone(encoding.backbone, encoding.trainable_blocks, device, dtype)
        shown = map(ImageOps.mirror, frames.values()) if encoding.mirrored else frames.values()
        preprocessing = locate(encoding.backbone).preprocessing
        pixels = send(torch.stack([to_pixels(frame, preprocessing) for frame in shown]), device)
        with autocast(device, self.compute.precision):
            fields = backbone(pixels)
        if encoding.mirrored:
            fields = {"mirrored_units": fields["units"]}
        stored = {name: values.half().contiguous() for name, values in fields.items()}
        if not all(values.isfinite().all() for values in stored.values()):
            raise UserError(f"The backbone {encoding.backbone} gives values beyond 16-bit floats.")
        if dtype == torch.bfloat16 and "tokens" in stored:
            # Training then has nothing to convert. Rounded by way of float16, a model can save them exactly.
            stored["tokens"] = stored["tokens"].float().bfloat16()
        rows = zip(*(values.cpu() for values in stored.values()), strict=True)
        return {name: dict(zip(stored, row, strict=True)) for name, row in zip(frames, rows, strict=True)}
