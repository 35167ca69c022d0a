"""Perception scores for a folder or manifest of photos."""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import geopandas as gpd
import pandas as pd
from filelock import FileLock
from PIL import Image

from streetshift.errors import UserError
from streetshift.lifelong.deployed import Deployed
from streetshift.lifelong.embedding import Embedder, decoded_ahead, with_precision_settled
from streetshift.lifelong.examples import Photo
from streetshift.lifelong.resume import Result, remembered
from streetshift.runtime.environment import cache_root
from streetshift.runtime.hashing import code_digest, digest, file_sha256, files_under
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.sources.locations import SPELLINGS
from streetshift.sources.photo_metadata import PhotoMetadata, read_metadata
from streetshift.sources.synthetic import synthetic_mark
from streetshift.use.rows import Rows, as_path, locations, open_table, with_points

AUTOMATIC = Compute(device="auto", precision="auto", workers=0)

_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif")
# The most that an interruption can lose, and all that is in memory at a time.
_PHOTOS_A_PART = 32


@dataclass(frozen=True)
class Scored:
    scores: gpd.GeoDataFrame
    # `image_id` and `reason`.
    skipped: pd.DataFrame


def score(photos: Rows, model: str | Path, compute: Compute = AUTOMATIC) -> Scored:
    """A row a photo: each dimension with its 90% interval, `applicable`, `panorama` and the position.

    `photos` is a folder, one photo, or a manifest with `path`. A run that was stopped resumes.
    """
    photos, model = as_path(photos), Path(model)
    identity, compute = _identity(model), with_precision_settled(compute)
    facts, listed = _load(model.resolve(), identity).facts, _list_photos(photos)
    # In an order of their own, so that not even rounding depends on that of a manifest.
    paths = sorted(set(listed["path"]))
    run = digest(identity, code_digest(__name__), compute.device, compute.precision, paths)
    scorer = _Scorer(model.resolve(), identity, compute, cache_root().resolve() / "scoring" / run[:32])
    parts = [paths[start : start + _PHOTOS_A_PART] for start in range(0, len(paths), _PHOTOS_A_PART)]
    # The same command, run twice at once, would otherwise delete the other's parts.
    with FileLock(scorer.work.with_suffix(".lock")):
        by_path = pd.concat(run_jobs(scorer, parts, "Scoring photos", compute))
        shutil.rmtree(scorer.work, ignore_errors=True)
    results = by_path.loc[listed["path"]].set_axis(listed.index)

    skipped = listed[["image_id"]].join(results["reason"]).dropna()
    if len(skipped) == len(listed):
        raise UserError(f"No photo could be scored. The first: {skipped['reason'].iloc[0]}")
    results = results[results["reason"].isna()].drop(columns="reason")
    rows = listed[["image_id"]].join(results, how="right").astype({"applicable": bool, "panorama": bool})
    # A manifest's position wins over the file's own.
    rows.update(listed[["lat", "lon"]].dropna())
    rows = rows.join(listed.filter(["city"])).assign(**synthetic_mark(facts["synthetic"]))
    return Scored(with_points(rows), skipped.reset_index(drop=True))


def _list_photos(photos: Rows) -> pd.DataFrame:
    if isinstance(photos, Path) and (photos.is_dir() or photos.suffix.lower() in _SUFFIXES):
        files = [path for path in files_under([photos]) if path.suffix.lower() in _SUFFIXES]
        if not files:
            raise UserError(f"{photos} holds no photo ({', '.join(_SUFFIXES)}).")
        ids = [path.name if path == photos else path.relative_to(photos).as_posix() for path in files]
        rows = pd.DataFrame({"image_id": ids, "path": [str(path.absolute()) for path in files]})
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


def _identity(model: Path) -> str:
    """Each model.json holds the hash of its weights."""
    return digest([file_sha256(path) for path in files_under([model]) if path.name == "model.json"])


@lru_cache(maxsize=1)
def _load(model: Path, identity: str) -> Deployed:
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    deployed = Deployed.load(model)
    if _identity(model) != identity:
        raise UserError(f"{model} changed while photos were being scored. Run this again.")
    return deployed


def _content(path: str) -> str | None:
    """A photo can be replaced by one of the same size and date."""
    with suppress(OSError):
        return file_sha256(Path(path))
    return None


@dataclass(frozen=True)
class _Scorer:
    model: Path
    identity: str
    compute: Compute
    work: Path

    def __call__(self, paths: list[str]) -> pd.DataFrame:
        """A row a path. It has a `reason` if the photo could not be read, and scores otherwise."""
        name = digest([(path, _content(path)) for path in paths])[:32]
        described, columns = remembered(self.work / name, lambda: self._score(paths))
        scored = pd.DataFrame(columns, described["scored"], described["columns"]).reindex(paths)
        return scored.assign(reason=pd.Series(described["reasons"], dtype="str"))

    def _score(self, paths: list[str]) -> Result:
        deployed = _load(self.model, self.identity)
        embedder = Embedder(deployed.learner.encoding(deployed.learner.recipe), self.compute)
        metadata: dict[str, PhotoMetadata] = {}
        reasons: dict[str, str] = {}

        def decode(path: str) -> tuple[str, Image.Image] | None:
            try:
                frame, metadata[path] = embedder.frame(Path(path)), read_metadata(Path(path))
            except (UserError, OSError) as error:
                reasons[path] = _reason(Path(path), error)
                return None
            return path, frame

        embedded = embedder.embed(filter(None, decoded_ahead(decode, paths)))
        table = pd.DataFrame([asdict(metadata[path]) for path in embedded])
        if embedded:
            photos = [Photo("", "", features) for features in embedded.values()]
            table = deployed.score(photos, self.compute).join(table)
        described = {"scored": list(embedded), "columns": list(table), "reasons": reasons}
        return described, {name: column.to_numpy() for name, column in table.items()}


def _reason(path: Path, error: Exception) -> str:
    hint = " HEIC needs streetshift's `heic` extra." if path.suffix.lower() in (".heic", ".heif") else ""
    return str(error).replace(str(path), path.name) + hint
