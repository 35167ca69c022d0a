"""How this folder was made. All its data is synthetic, and its backbone's weights are random.

Run it only with the code of commit 9619f0c: the files stand for what users stored with that version.
"""

import os
import shutil
import tempfile
import zipfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from streetshift.project.request import Request

from streetshift.project.create import create_project
from streetshift.project.params import assign, write_params
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.compute import Compute
from streetshift.use.predict import predict
from streetshift.use.score import score

HERE = Path(__file__).resolve().parent
COMPUTE = Compute(device="cpu", precision="float32", workers=1)
HUB_NAME, HUB_REVISION = "tiny/version-1", "1" * 40
random = np.random.default_rng(0)


def start(study, data, settings, targets=()):
    settings = {
        f"compute.{name}": getattr(COMPUTE, name) for name in ("device", "precision", "workers")
    } | settings
    assignments = tuple(f"{key}={value}" for key, value in settings.items())
    create_project(Path(study), Request(study, data, targets, assignments=assignments))


def run(study, *commands):
    for command in commands:
        stage, *arguments = command.split()
        import_module(f"streetshift.{study}.stages.{stage}").run(*arguments)


def archive(study):
    """Zipped, or git would obey the project's .gitignore and DVC would run its stages."""
    with zipfile.ZipFile(HERE / f"{study}-project.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        for path in sorted(Path().rglob("*")):
            if path.is_file() and not path.as_posix().startswith(
                (".git/", ".dvc/cache", ".dvc/tmp", ".streetshift/work")
            ):
                zipped.write(path)


def save(rows, name):
    rows.drop(columns="geometry").to_csv(HERE / name, index=False)


def transfer():
    count = 900
    rows = pd.DataFrame(random.uniform(0, 1, (count, 3)), columns=["trees", "cars", "sky"])
    rows["shade"] = (0.9 * rows["trees"] - 0.3 * rows["cars"] + random.normal(0.1, 0.15, count)).clip(0, 1)
    rows["kind"] = np.where(rows["cars"] + random.normal(0, 0.3, count) > 0.5, "busy", "quiet")
    city = np.arange(count) % 3
    rows = rows.assign(lat=city + random.uniform(10, 10.1, count), lon=random.uniform(20, 20.1, count)).round(
        4
    )
    rows.insert(0, "image_id", [f"row-{number}" for number in range(count)])
    rows.insert(1, "city", [f"Synthetic {number}" for number in city])
    rows.to_csv("streets.csv", index=False)
    rows[:20].to_csv(HERE / "streets.csv", index=False)
    settings = {
        "transfer.methods": ["direct"],
        "transfer.cities.source_count": 2,
        "transfer.network": {"encoder_units": [8, 4], "head_units": 4, "dropout": 0.2},
        "transfer.training.updates": 200,
        "transfer.training.learning_rate": 0.01,
    }
    start("transfer", Path("streets.csv"), settings, ("shade", "kind"))
    with chdir("transfer"):
        run("transfer", "prepare", "gate")
        archive("transfer")
        for task, method in (("shade", "direct"), ("kind", "ensemble")):
            change({"transfer.methods": [method], "transfer.options.ensemble.rounds": 8})
            run("transfer", f"fit {method}", "best")
            model = shutil.copytree(f"models/transfer/{task}/best", HERE / method)
            save(predict(HERE / "streets.csv", model), f"{method}.csv")


def change(settings):
    params = read_params()
    assign(params, settings)
    write_params(PARAMS, params)


def lifelong():
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=28
    )
    transformers.AutoModel.from_config(config).save_pretrained("backbone")
    repository = Path(os.environ["HF_HUB_CACHE"], f"models--{HUB_NAME.replace('/', '--')}")
    shutil.copytree("backbone", repository / "snapshots" / HUB_REVISION)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(HUB_REVISION)

    count = 80
    rows = pd.DataFrame({"image_id": [f"photo-{number:02}" for number in range(count)]})
    rows = rows.assign(
        city=np.repeat(["Synthetic A", "Synthetic B"], count // 2), path=rows["image_id"] + ".png"
    )
    rows[["safe", "lively"]] = random.uniform(1, 9, (count, 2)).round(2)
    Path("photos").mkdir()
    for row in rows.itertuples():
        colour = random.normal([25 * row.safe, 25 * row.lively, 128], 30, (4, 6, 3)).clip(0, 255)
        Image.fromarray(colour.astype("uint8")).resize((42, 28), Image.Resampling.NEAREST).save(
            f"photos/{row.path}"
        )
    rows.to_csv("photos/manifest.csv", index=False)
    (HERE / "photos").mkdir()
    for path in rows["path"][::16]:
        shutil.copy(f"photos/{path}", HERE / "photos")
    settings = {
        "photos.bounds": {"safe": [0, 10], "lively": [0, 10]},
        "lifelong.seeds": 1,
        "lifelong.backbone": {"name": "../backbone", "side": 28},
        "lifelong.training.epochs": 20,
        "lifelong.training.learning_rate": 0.01,
        "lifelong.training.hidden": 8,
        "lifelong.training.buffer.size": 20,
        "lifelong.method.hvsp_ll.anchors": {"macro": 2, "meso": 2, "micro": 2},
    }
    start("lifelong", Path("photos"), settings)
    with chdir("lifelong"):
        run("lifelong", "rate", "prepare", "gate")
        archive("lifelong")
        for method, backbone in (
            ("analytic", "../backbone"),
            ("hvsp_ll", "../backbone"),
            ("probe", HUB_NAME),
        ):
            change({"lifelong.methods": [method], "lifelong.backbone.name": backbone})
            run("lifelong", "embed", f"fit {method}", "score", "select")
            model = shutil.copytree("models/lifelong/best", HERE / method)
            save(score(HERE / "photos", model, COMPUTE).scores, f"{method}.csv")


if __name__ == "__main__":
    # HF_HUB_CACHE and STREETSHIFT_CACHE should name empty folders.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        transfer()
        lifelong()
