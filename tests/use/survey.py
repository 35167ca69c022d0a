"""Made-up rated photos, and lifelong models of them on a tiny backbone."""

from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from projects import make_project

from streetshift.lifelong.model import DeployedLifelong
from streetshift.runtime.hashing import file_sha256
from streetshift.settings.compute import Compute

ONE_WORKER = Compute(device="cpu", precision="float32", workers=1)


def street(number, safe):
    """A pattern of its own, which looks safer the redder it is."""
    cells = np.random.default_rng(number).permutation(np.linspace(50, 205, 16 * 24)).reshape(16, 24)
    grey = np.asarray(Image.fromarray(cells.astype("uint8")).resize((144, 96), Image.Resampling.BICUBIC))
    return Image.fromarray(
        (grey[..., None] + (safe - 5) * np.array([10, 0, -10])).clip(0, 255).astype("uint8")
    )


def rated_streets(folder, numbers, city):
    """Nothing in a photo shows how lively it is."""
    # Cities stream by their lowest id, as text.
    rows = pd.DataFrame({"image_id": [f"{number:03}" for number in numbers], "city": city})
    rows["path"] = [str(folder / f"{number}.png") for number in numbers]
    rows[["safe", "lively"]] = [np.random.default_rng([1, number]).uniform(1, 9, 2) for number in numbers]
    for number, row in zip(numbers, rows.itertuples(), strict=True):
        street(number, row.safe).save(row.path)
    return rows


def train(root, survey, method, cities, compute=ONE_WORKER):
    rows, backbone = survey
    settings = {
        "compute": compute.model_dump(),
        "photos.source": "manifest.csv",
        "photos.bounds": {"safe": [0, 10], "lively": [0, 10]},
        "photos.indicator": None,
        "lifelong.methods": [method],
        "lifelong.seeds": 1,
        "lifelong.backbone": {"name": str(backbone), "side": 42},
        "lifelong.training.epochs": 2,
        "lifelong.training.buffer.size": 30,
        "lifelong.method.hvsp_ll.anchors": {"macro": 2, "meso": 3, "micro": 4},
        "lifelong.method.analytic.mirror": True,
    }
    with chdir(make_project(root, settings)):
        rows[rows["city"].isin(cities)].to_csv("manifest.csv", index=False)
        for stage, *arguments in (["rate"], ["prepare"], ["gate"], ["fit", method], ["score"], ["select"]):
            import_module(f"streetshift.lifelong.stages.{stage}").run(*arguments)
    return root / "models/lifelong/best"


def sides(model, rows):
    """Each row's partition, by the model's record."""
    recorded = DeployedLifelong.load(Path(model)).ledger.photos.set_index("sha256")
    return rows["path"].map(Path).map(file_sha256).map(recorded["partition"])


def card_of(model):
    return Path(model, "MODEL_CARD.md").read_text()
