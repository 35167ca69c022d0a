"""Embed every photo with the shared backbone, and write a small index of what is cached.

A stage cannot depend on `backbone.name` itself, which may be a name on the Hub. So it depends on a folder
here that holds the name and, for a backbone in a folder, links to its files. DVC hashes what a link leads to.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.gates.receipt import require_passed
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.methods.base import OwnBackbone, recipe_for
from streetshift.runtime.files import atomic, write_json
from streetshift.runtime.hashing import digest
from streetshift.runtime.progress import log
from streetshift.runtime.shards import own_share
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import BackboneChoice, LifelongSettings
from streetshift.vision.backbones.locate import locate
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding

INDEX = Path("data/tokens/lifelong.json")
WATCHED = Path(".streetshift/backbones")


def run() -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), PhotoDataset.load()
    backbones = _checked_backbones(settings)
    with own_share() as share:
        index = embed(dataset.images[share], settings.backbone, Compute.load())
    write_json(INDEX, index)
    _watch(backbones)


def embed(images: pd.DataFrame, backbone: BackboneChoice, compute: Compute) -> dict[str, Any]:
    """Fill the token cache, and return what identifies these photos' features in it."""
    embedder = Embedder(Encoding(backbone.name, backbone.side, trainable_blocks=0), compute)
    embedder.photos(images)
    cities = {
        city: {"photos": len(hashes), "sha256": digest(hashes.tolist())}
        for city, hashes in images.groupby("city")["sha256"]
    }
    fingerprint = locate(backbone.name).fingerprint
    return {"backbone_fingerprint": fingerprint, "cache_key": embedder.cache.key, "cities": cities}


def _checked_backbones(settings: LifelongSettings) -> dict[str, str | None]:
    """The index stands for the shared backbone in the stages that follow, so a method lists only its own.

    Wrong options or a backbone that a method cannot use cost no download, and missing files no embedding.
    """
    recipes = [recipe_for(method, settings) for method in settings.methods]
    locate(settings.backbone.name).require_usable(settings.backbone.side)
    own = {r.method: r.backbone.name if isinstance(r.options, OwnBackbone) else None for r in recipes}
    names = {"shared": settings.backbone.name} | own
    for name in filter(None, names.values()):
        locate(name).download()
    return names


def _watch(names: Mapping[str, str | None]) -> None:
    """`names` has the backbone, if any, for each folder to write."""
    with atomic(WATCHED) as draft:
        for part, name in names.items():
            (folder := draft / part).mkdir(parents=True)
            (folder / "name").write_text(name or "", encoding="utf-8")
            if name and not locate(name).on_hub:
                _link(folder, name, depth=len((WATCHED / part).parts))


def _link(folder: Path, name: str, depth: int) -> None:
    try:
        for file in locate(name).download():
            (folder / file).symlink_to(Path(*[".."] * depth, name, file))
    except OSError as error:
        log.info(f"Cannot link to {name} ({error.strerror}). If its weights change, run `dvc repro --force`.")
