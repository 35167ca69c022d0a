"""What the cases on photos share: generated photos, a project that holds them, and the paper's settings."""

import os
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from harness import PRECISIONS as PRECISIONS
from harness import measure_command
from PIL import Image

from streetshift.gates.receipt import checked_content, receipt_path
from streetshift.lifelong.paths import DATASET, IMAGES
from streetshift.project.params import assign, write_params
from streetshift.project.studies.presets import LIFELONG
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import write_json, write_parquet
from streetshift.runtime.hashing import file_sha256
from streetshift.runtime.jobs import _MALLOC
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings

BASE, SMALL = "facebook/dinov2-base", "facebook/dinov2-small"
DIMENSIONS = ["safe", "lively", "beautiful", "wealthy", "boring", "depressing"]
# Of every 20 photos, three go to each of validation and test. The paper tests on 15%.
_PARTITIONS = ["val", "test", "train", "train", "train", "train", "train"] * 3


# The allocator's settings that streetshift gives its workers, so that the baselines have them too.
os.environ.setdefault("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{option}" for option in _MALLOC))


def on_cpu(precision):
    return Compute(device="cpu", precision=precision, workers=0)


def paper_settings(changes=None):
    params = read_params(TEMPLATE / PARAMS)
    assign(params, LIFELONG | (changes or {}))
    return LifelongSettings.from_params(params)


@contextmanager
def scratch():
    """Work in an empty folder, with an empty token cache."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["STREETSHIFT_CACHE"] = f"{folder}/cache"
        yield Path(folder)


def draw_photos(folder, cities, each, size=(640, 480), seed=0):
    """JPEGs with detail at several scales, so that they decode as photos do. Labels follow their colour."""
    random, rows = np.random.default_rng(seed), []
    folder.mkdir(parents=True)
    for number in range(cities * each):
        colour = random.uniform(0.1, 0.9, 3)
        pixels = np.zeros((size[1], size[0], 3), "float32") + np.float32(255 * colour - 48)
        for cell in (32, 8, 2):
            noise = random.integers(32, size=(size[1] // cell, size[0] // cell, 3), dtype="uint8")
            pixels += np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR))
        path = folder.absolute() / f"{number:06}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path, quality=90)
        row = {"image_id": path.stem, "path": str(path), "sha256": file_sha256(path)}
        row |= {"city": f"City {number % cities}", "partition": _PARTITIONS[number // cities % 20]}
        rows.append(row | dict(zip(DIMENSIONS, [*colour, *(1 - colour)], strict=True)))
    return pd.DataFrame(rows)


def make_project(images, changes=None):
    """A project of the paper's settings in this folder, as the data stages and the gate would leave it."""
    if not PARAMS.exists():
        measure_command(["streetshift", "init", "project", "--study=lifelong", "--preset=paper"])
        for path in Path("project").iterdir():
            path.rename(path.name)
    params = read_params()
    assign(params, {"lifelong.seeds": 1, "compute.device": "cpu"} | (changes or {}))
    write_params(PARAMS, params)
    write_parquet(IMAGES, images)
    facts = {"dimensions": DIMENSIONS, "bounds": {name: [0, 1] for name in DIMENSIONS}}
    write_json(DATASET, facts | {"cities": sorted(set(images["city"])), "synthetic": True})
    write_json(receipt_path("lifelong"), {"suites": [], "checked_sha256": checked_content("lifelong", [])})


def deploy(images, backbone, folder):
    """Save an `analytic` model of `images`, made in float32, and give its scores for them."""
    from streetshift.lifelong.data.examples import Turn, labelled
    from streetshift.lifelong.methods.base import recipe_for
    from streetshift.lifelong.model import DeployedLifelong
    from streetshift.lifelong.stream import absorb, new_learner
    from streetshift.vision.embedding import Embedder

    changes = {"lifelong.backbone.name": backbone, "lifelong.method.analytic.mirror": False}
    recipe, compute = recipe_for("analytic", paper_settings(changes)), on_cpu("float32")
    learner = new_learner(recipe, len(DIMENSIONS), seed=0)
    photos = Embedder(learner.encoding(recipe), compute.model_copy(update={"workers": 1})).photos(images)
    examples = labelled(images, DIMENSIONS, {photo.sha256: photo for photo in photos})
    absorb(learner, Turn("City 0", examples, examples), 0, compute)
    facts = {"dimensions": DIMENSIONS, "bounds": {name: [0, 1] for name in DIMENSIONS}, "synthetic": True}
    deployed = DeployedLifelong.of(learner, examples, facts, compute)
    deployed.save(folder)
    return 0.0, deployed.sample_scores
