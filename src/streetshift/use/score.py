"""Perception scores for a folder or manifest of photos."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd
from filelock import FileLock

from streetshift.errors import UserError
from streetshift.runtime.environment import cache_root
from streetshift.runtime.hashing import PACKAGE, digest, files_under, package_digest
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.sources.roles import SPELLINGS
from streetshift.sources.synthetic import synthetic_mark
from streetshift.use.rows import Rows, as_path, locations, open_table, with_points
from streetshift.use.score_part import PartScorer, identity_of, settled

AUTOMATIC = Compute(device="auto", precision="auto", workers=0)

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif")
# The most that an interruption can lose, and all that is in memory at a time.
_PHOTOS_A_PART = 32
_UNNAMEABLE = "Its path is not in UTF-8. Rename it."


@dataclass(frozen=True)
class Scored:
    scores: gpd.GeoDataFrame
    # `image_id` and `reason`.
    skipped: pd.DataFrame


def score(photos: Rows, model: str | Path, compute: Compute = AUTOMATIC) -> Scored:
    """A row a photo: each dimension with its 90% interval, `applicable`, `panorama` and the position.

    `photos` is a folder, one photo, or a manifest with `path`. A run that was stopped resumes.
    """
    photos, model = as_path(photos), Path(model).resolve()
    identity, listed = identity_of(model), _list_photos(photos)
    # A cluster's machines could each settle on another precision. Local workers agree.
    compute = settled(compute) if compute.cluster else compute
    # In an order of their own, so that not even rounding depends on that of a manifest.
    paths = sorted(set(listed["path"].dropna()))
    if not paths:
        raise UserError(f"No photo could be scored. The first: {_UNNAMEABLE}")
    run = digest(identity, package_digest(PACKAGE), compute.device, paths)
    scorer = PartScorer(model, identity, compute, cache_root().resolve() / "scoring" / run[:32])
    parts = [paths[start : start + _PHOTOS_A_PART] for start in range(0, len(paths), _PHOTOS_A_PART)]
    # The same command, run twice at once, would otherwise delete the other's parts.
    with FileLock(scorer.work.with_suffix(".lock")):
        by_path = pd.concat(run_jobs(scorer, parts, "Scoring photos", compute))
        shutil.rmtree(scorer.work, ignore_errors=True)
    mark = synthetic_mark(by_path.pop("synthetic").any())
    results = by_path.reindex(listed["path"]).set_axis(listed.index)
    results.loc[listed["path"].isna(), "reason"] = _UNNAMEABLE

    skipped = listed[["image_id"]].join(results["reason"]).dropna()
    if len(skipped) == len(listed):
        raise UserError(f"No photo could be scored. The first: {skipped['reason'].iloc[0]}")
    results = results[results["reason"].isna()].drop(columns="reason")
    rows = listed[["image_id"]].join(results, how="right").astype({"applicable": bool, "panorama": bool})
    # A manifest's position wins over the file's own.
    rows.update(listed[["lat", "lon"]].dropna())
    rows = rows.join(listed.filter(["city"])).assign(**mark)
    return Scored(with_points(rows, photos), skipped.reset_index(drop=True))


def _list_photos(photos: Rows) -> pd.DataFrame:
    if isinstance(photos, Path) and (photos.is_dir() or photos.suffix.lower() in _SUFFIXES):
        files = [path for path in files_under([photos]) if path.suffix.lower() in _SUFFIXES]
        if not files:
            raise UserError(f"{photos} holds no photo ({', '.join(_SUFFIXES)}).")
        ids = [path.name if path == photos else path.relative_to(photos).as_posix() for path in files]
        paths = [path if path == _legible(path) else None for path in (str(x.absolute()) for x in files)]
        rows = pd.DataFrame({"image_id": map(_legible, ids), "path": paths})
        return rows.assign(lat=float("nan"), lon=float("nan"))
    table = open_table(photos)
    column = table.require("path", "file", "filename", "image_path")
    paths = table.text(column).str.replace("\\", "/")
    table.refuse(column, paths.isna(), "names no photo.")
    rows = locations(table)[["image_id", *(["city"] if table.find(*SPELLINGS["city"]) else []), "lat", "lon"]]
    if not table.find(*SPELLINGS["image_id"]):
        rows["image_id"] = paths
    folder = (photos.parent if isinstance(photos, Path) else Path()).absolute()
    return rows.assign(path=[str(folder / path) for path in paths])


def _legible(name: str) -> str:
    """A file's name can hold bytes that are no text, and that no table can hold."""
    return os.fsencode(name).decode(errors="backslashreplace")
