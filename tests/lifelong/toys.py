"""Small inputs for the learning side: drawn photos, settings, and hand-made features."""

from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from ruamel.yaml import YAML

from streetshift.gates.receipt import checked_content, receipt_path
from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.paths import DATASET, IMAGES, RATINGS_SUMMARY, VOTES
from streetshift.runtime.files import write_json, write_parquet
from streetshift.runtime.hashing import file_sha256
from streetshift.settings.base import read_params
from streetshift.settings.compute import Compute
from streetshift.vision.tokens import Photo

CITIES = ["Arlen", "Brook", "Corve"]
DIMENSIONS = ["bright", "warm"]
WIDTH = 32
CPU = Compute(device="cpu", precision="float32", workers=1)
BFLOAT16 = CPU.model_copy(update={"precision": "bfloat16"})

_PARTITIONS = ["train"] * 16 + ["val"] * 5 + ["test"] * 7
_SMALL = {
    "seeds": 2,
    "backbone.side": 56,
    "training.epochs": 3,
    "training.batch_size": 8,
    "training.learning_rate": 0.01,
    "training.hidden": 16,
    "method.hvsp_ll.anchor_share": 0.3,
    "method.resnet50.epochs": 6,
    "method.swin_b.epochs": 6,
    "training.buffer.size": 20,
    "training.buffer.validation_share": 0.3,
    "method.resnet50.backbone.side": 32,
    "method.swin_b.backbone.side": 32,
    "method.dualprompt.backbone.side": 56,
    "method.dualprompt.shared_blocks": [0],
    "method.dualprompt.city_blocks": [1, 2],
    **{f"method.{method}.batch_size": 8 for method in ("resnet50", "swin_b", "dualprompt")},
}


def draw_photos(folder: Path) -> pd.DataFrame:
    """Noisy colour fields in two shapes, labelled by brightness and warmth. Some labels are missing."""
    random, rows = np.random.default_rng(0), []
    for number, city in enumerate(CITIES):
        for index, partition in enumerate(_PARTITIONS):
            bright, warm = random.uniform(0.1, 0.9, 2)
            colour = 40 + 160 * bright + np.array([50 * (warm - 0.5), 8 * number, -50 * (warm - 0.5)])
            pixels = colour + random.normal(0, 4, (48, 96 if index % 3 else 64, 3))
            path = folder / f"{city}-{index}.png"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
            labels = {"bright": bright, "warm": np.nan if index % 9 == 4 else warm}
            place = {"lat": 50 + 0.01 * (index % 7), "lon": float(number), "indicator": float(index)}
            names = {"image_id": path.stem, "city": city, "path": str(path), "sha256": file_sha256(path)}
            rows.append(names | place | {"partition": partition, "sequence_id": None} | labels)
    return pd.DataFrame(rows)


@cache
def _repository_params() -> dict:
    return read_params(Path(__file__).parents[2] / "params.yaml")


def small_params(backbones: Path, changes: dict | None = None) -> dict:
    """The repository's settings, shrunk; `changes` has dotted keys below `lifelong`, or from `photos`."""
    lifelong, photos = (deepcopy(_repository_params()[name]) for name in ("lifelong", "photos"))
    names = {
        "backbone.name": str(backbones / "dinov2"),
        "method.dualprompt.backbone.name": str(backbones / "dinov2"),
        "method.resnet50.backbone.name": str(backbones / "resnet"),
        "method.swin_b.backbone.name": str(backbones / "swin"),
    }
    for key, value in (_SMALL | names | (changes or {})).items():
        *parents, last = key.split(".")
        section = {"photos": photos} if parents[:1] == ["photos"] else lifelong
        for parent in parents:
            section = section[parent]
        section[last] = value
    studies = {"transfer": [], "lifelong": ["main"], "income": []}
    return {
        "lifelong": lifelong,
        "photos": photos,
        "compute": CPU.model_dump(),
        "studies": studies,
    }


def write_project(images: pd.DataFrame, params: dict, votes: list | None = None) -> None:
    """Lay out, in the working directory, what the data stages and the gate would leave."""
    YAML(typ="safe").dump(params, Path("params.yaml"))
    write_parquet(IMAGES, images)
    write_parquet(VOTES, pd.DataFrame(votes, columns=["left", "right", "dimension", "outcome"], dtype=str))
    facts = {"dimensions": DIMENSIONS, "bounds": {name: [0, 1] for name in DIMENSIONS}}
    write_json(RATINGS_SUMMARY, {"dimensions": {name: {"scores_from": "source"} for name in DIMENSIONS}})
    write_json(DATASET, facts | {"cities": sorted(set(images["city"])), "synthetic": True})
    write_json(receipt_path("lifelong"), {"suites": [], "checked_sha256": checked_content("lifelong", [])})


def made_up(city: str, labels: torch.Tensor, pooled: torch.Tensor | None = None) -> Examples:
    """Examples with random tokens, and `pooled` (photos x 2 WIDTH) as their summary and half their units."""
    photos = []
    for row in range(len(labels)):
        summary, units = torch.randn(2, 2, WIDTH)
        if pooled is not None:
            summary = pooled[row].view(2, WIDTH)
        features = {"summary": summary, "units": torch.cat([units, summary]).flatten()}
        photos.append(Photo(f"{city}{row}", city, {"tokens": torch.randn(13, WIDTH)} | features))
    return Examples.of(photos, labels)


def cued(city: str, cue: torch.Tensor, labels: torch.Tensor, look: float = 0.0) -> Examples:
    """Photos whose every token shows `cue`, one number each of about unit size, and their city's `look`."""
    tokens = 0.1 * torch.randn(len(cue), 13, WIDTH)
    tokens[:, :, :4] += cue.view(-1, 1, 1)
    tokens[:, :, 4:8] += look
    # A constant part, as real tokens have: without it LayerNorm would leave only the cue's sign.
    tokens[:, :, 8:16] += 1
    features = [{"tokens": own, "summary": torch.stack([own[0], own[1:].mean(dim=0)])} for own in tokens]
    return Examples.of([Photo(f"{city}{row}", city, own) for row, own in enumerate(features)], labels)
