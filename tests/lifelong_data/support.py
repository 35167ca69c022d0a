"""Small photo collections, and projects without DVC around them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.formats import read_collection
from streetshift.lifelong import paths
from streetshift.lifelong.stages import prepare, rate
from streetshift.project.params import Request, assign, parse_assignments, write_params
from streetshift.project.studies import lifelong
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.hashing import derive_seed
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.photos import PhotoSettings

RAW = Path("data/raw/lifelong")
DEFAULTS = PhotoSettings.load(TEMPLATE / PARAMS)


def write_photo(path, look=None):
    """Noise that depends on `look`, or else on the file's name."""
    rng = np.random.default_rng(derive_seed(look or path.name))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)).save(path)


def street(city, count=40, lat=10.0):
    """Photos 150 m apart along a street that runs east."""
    rng = np.random.default_rng(derive_seed(city))
    ids = [f"{city}-{number:02d}" for number in range(count)]
    return pd.DataFrame(
        {
            "image_id": ids,
            "path": [f"images/{image_id}.png" for image_id in ids],
            "city": city,
            "lat": lat,
            "lon": (20 + np.arange(count) * 150 / (111_195 * np.cos(np.radians(lat)))).round(6),
            "safe": rng.uniform(1, 9, count).round(3),
            "lively": rng.uniform(1, 9, count).round(3),
        }
    )


def write_manifest(folder, *streets):
    rows = pd.concat(streets, ignore_index=True)
    for path in rows["path"]:
        write_photo(folder / path)
    rows.to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def write_votes(folder, *streets):
    """Every image meets the next three of its own city, and the livelier wins."""
    pairs = [(rows, rows.iloc[np.roll(rows.index, step)]) for rows in streets for step in (1, 2, 3)]
    votes = [
        (left.image_id, right.image_id, "left" if left.lively > right.lively else "right", "wealthier")
        for lefts, rights in pairs
        for left, right in zip(lefts.itertuples(), rights.itertuples(), strict=True)
    ]
    table = pd.DataFrame(votes, columns=["left", "right", "winner", "question"])
    table.assign(voter="ada-lovelace").to_csv(folder / "votes.csv", index=False)


def read(source, **wanted):
    return read_collection(source, Wanted(DEFAULTS, **wanted))


def start_project(data, *assignments, **request):
    """What `streetshift init` does for this study, in the working folder."""
    params = {"photos": DEFAULTS.model_dump(mode="json")}
    chosen = parse_assignments(assignments)
    assign(params, chosen)
    found = lifelong.configure(data, Request(assignments=assignments, **request), params)
    assign(params, found | {lifelong.SOURCE_KEY: RAW.as_posix()} | chosen)
    write_params(PARAMS, params)
    shutil.copytree(TEMPLATE / "expectations", "expectations", dirs_exist_ok=True)
    shutil.rmtree(RAW, ignore_errors=True)
    ingest(data)


def ingest(data):
    lifelong.snapshot(data, RAW, read_params())


def change_settings(*assignments):
    params = read_params()
    assign(params, parse_assignments(assignments))
    write_params(PARAMS, params)


def prepared_images():
    rate.run()
    prepare.run()
    return pd.read_parquet(paths.IMAGES).set_index("image_id")


def fates():
    manifest = pd.read_parquet(paths.MANIFEST).set_index("image_id")
    return manifest["partition"].fillna(manifest["reason"])
