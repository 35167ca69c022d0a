"""Embed every photo with the shared DINOv2, and write a small index of what is cached.

A stage cannot depend on `backbone.name` itself, which may be a name on the Hub. So it depends on a folder
here that holds the name and, for a backbone in a folder, links to its files. DVC hashes what a link leads to.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streetshift.gates.receipt import require_passed
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.methods.base import OwnBackbone, Recipe, recipe_for
from streetshift.runtime.files import atomic, write_json
from streetshift.runtime.hashing import digest
from streetshift.runtime.progress import log
from streetshift.runtime.shards import own_share
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings
from streetshift.vision.backbones.locate import FILES, locate
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding

WATCHED = Path(".streetshift/backbones")


def watch_backbones(names: Mapping[str, str | None]) -> dict[str, OSError]:
    """`names` has the backbone, if any, for each folder to write. Returns those that could not be linked."""
    failures = {}
    with atomic(WATCHED) as draft:
        for part, name in names.items():
            (folder := draft / part).mkdir(parents=True)
            (folder / "name").write_text(name or "", encoding="utf-8")
            if name and Path(name).is_dir():
                try:
                    for file in FILES:
                        (folder / file).symlink_to(Path(*[".."] * len((WATCHED / part).parts), name, file))
                except OSError as error:
                    failures[name] = error
    return failures


INDEX = Path("data/tokens/lifelong.json")


def run() -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), Dataset.load()
    # First, so that wrong options or a backbone that a method cannot use cost no time.
    recipes = [recipe_for(method, settings) for method in settings.methods]
    backbone = settings.backbone
    embedder = Embedder(Encoding(backbone.name, backbone.side, trainable_blocks=0), Compute.load())
    with own_share() as share:
        embedder.photos(dataset.images[share])
    cities = {
        city: {"photos": len(hashes), "sha256": digest(hashes.tolist())}
        for city, hashes in dataset.images.groupby("city")["sha256"]
    }
    fingerprint = locate(backbone.name).fingerprint
    write_json(
        INDEX, {"backbone_fingerprint": fingerprint, "cache_key": embedder.cache.key, "cities": cities}
    )
    for name, error in watch_backbones(_backbones(settings, recipes)).items():
        log.info(f"Cannot link to {name} ({error.strerror}). If its weights change, run `dvc repro --force`.")


def _backbones(settings: LifelongSettings, recipes: list[Recipe[Any]]) -> dict[str, str | None]:
    """The index stands for the shared backbone in the stages that follow, so a method lists only its own."""
    own = {r.method: r.backbone.name if isinstance(r.options, OwnBackbone) else None for r in recipes}
    return {"shared": settings.backbone.name} | own
