"""Embed every photo with the shared DINOv2, and write a small index of what is cached."""

from pathlib import Path

from streetshift.gates.receipt import require_passed
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.backbones.watch import watch_backbones
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.tokens import Encoding
from streetshift.runtime.files import write_json
from streetshift.runtime.hashing import digest
from streetshift.runtime.shards import own_share
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings, MethodOptions, OwnBackbone

INDEX = Path("data/tokens/lifelong.json")


def run() -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), Dataset.load()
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
    for name, error in watch_backbones(_backbones(settings)).items():
        print(f"Cannot link to {name} ({error.strerror}). If its weights change, run `dvc repro --force`.")


def _backbones(settings: LifelongSettings) -> dict[str, str | None]:
    """The index stands for the shared backbone in the stages that follow, so a method lists only its own."""
    own = {
        method: getattr(settings.method, method).backbone.name
        for method, field in MethodOptions.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, OwnBackbone)
    }
    return {"shared": settings.backbone.name} | {method: own.get(method) for method in settings.methods}
