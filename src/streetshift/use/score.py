"""Perception scores for a folder or manifest of photos."""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import geopandas as gpd
import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.deployed import Deployed
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.examples import Photo
from streetshift.lifelong.tokens import cache_root
from streetshift.runtime.files import write_parquet
from streetshift.runtime.hashing import code_digest, digest, file_sha256, files_under
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute
from streetshift.sources.locations import SPELLINGS
from streetshift.sources.photo_metadata import read_metadata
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
    identity = digest([file_sha256(path) for path in files_under([model]) if path.name == "model.json"])
    facts, listed = _load(model.resolve(), identity).facts, _list_photos(photos)
    run = digest(identity, code_digest(__name__), compute.device, compute.precision, listed["path"].tolist())
    scorer = _Scorer(model.resolve(), identity, compute, cache_root().resolve() / "scoring" / run[:32])
    parts = [
        listed["path"][start : start + _PHOTOS_A_PART] for start in range(0, len(listed), _PHOTOS_A_PART)
    ]
    results = pd.concat(run_jobs(scorer, parts, "Scoring photos", compute.workers))
    shutil.rmtree(scorer.work, ignore_errors=True)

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


@lru_cache(maxsize=1)
def _load(model: Path, identity: str) -> Deployed:
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return Deployed.load(model)


@dataclass(frozen=True)
class _Scorer:
    model: Path
    identity: str
    compute: Compute
    work: Path

    def __call__(self, paths: pd.Series) -> pd.DataFrame:
        versions = [
            (p, s.st_size, s.st_mtime_ns) for p in paths if (s := Path(p).is_file() and Path(p).stat())
        ]
        saved = self.work / f"{digest(int(paths.index[0]), versions)[:32]}.parquet"
        if not saved.is_file():
            write_parquet(
                saved, pd.DataFrame([self._score(Path(path)) for path in paths]).astype({"reason": "str"})
            )
        return pd.read_parquet(saved).set_axis(paths.index)

    def _score(self, path: Path) -> dict[str, object]:
        """One photo at a time, so that no score can depend on its neighbours."""
        deployed = _load(self.model, self.identity)
        embedder = Embedder(deployed.learner.encoding(deployed.learner.recipe), self.compute)
        try:
            features = embedder.embed_file(path)
            metadata = read_metadata(path)
        except (UserError, OSError) as error:
            hint = (
                " HEIC needs streetshift's `heic` extra." if path.suffix.lower() in (".heic", ".heif") else ""
            )
            return {"reason": str(error).replace(str(path), path.name) + hint}
        scores = deployed.score([Photo("", "", features)], self.compute)
        return {**scores.iloc[0].to_dict(), **asdict(metadata), "reason": None}
