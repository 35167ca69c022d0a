"""Where the transfer study keeps its files."""

import re
from pathlib import Path

from streetshift.runtime.hashing import digest

PREPARED = Path("data/prepared/transfer")
DATASET = PREPARED / "dataset.json"
PREDICTIONS = Path("data/predictions/transfer")
FITS = Path("models/fits/transfer")
CANDIDATES = Path("models/candidates/transfer")
DEPLOYED = Path("models/transfer")
HEADLINE = Path("metrics/transfer.json")
TABLES = Path("metrics/transfer")


def rows_path(setting: str) -> Path:
    return PREPARED / f"{setting}.parquet"


def manifest_path(setting: str) -> Path:
    return PREPARED / "manifests" / f"{setting}.parquet"


def preprocessing_path(setting: str, task: str) -> Path:
    return PREPARED / "preprocessing" / setting / f"{task}.json"


def fit_folder(method: str, task: str, city: str | None, seed: int) -> Path:
    # The hash keeps apart names that differ only in what a file name cannot hold.
    place = (
        "source" if city is None else re.sub(r"[^a-z0-9]+", "-", f"{city.lower()[:40]}-{digest(city)[:6]}")
    )
    return FITS / method / task / place.strip("-") / f"seed-{seed}"
