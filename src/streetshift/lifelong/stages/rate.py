"""Stage: read the source, and rate the dimensions that have only votes."""

from pathlib import Path

from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.formats import read_collection
from streetshift.lifelong import paths
from streetshift.lifelong.data.labels import rate
from streetshift.lifelong.data.ratings import describe_votes, list_junk
from streetshift.runtime.environment import under_dvc
from streetshift.runtime.files import atomic, relative_path, write_csv, write_json, write_parquet
from streetshift.runtime.progress import log
from streetshift.settings.photos import PhotoSettings


def run() -> None:
    settings = PhotoSettings.load()
    collection = read_collection(Path(settings.source), Wanted.by(settings))
    if under_dvc():
        collection.require_photos_inside(Path(settings.source))
    rated = rate(collection, settings)

    images, votes = rated.images, rated.screened
    images = images.assign(path=images["path"].map(_from_project_root, na_action="ignore").astype("str"))
    with atomic(paths.RATED) as draft:
        write_parquet(draft / paths.RATED_IMAGES.name, images)
        write_parquet(draft / paths.RATED_VOTES.name, rated.votes)
        write_csv(draft / paths.JUNK_VOTES.name, list_junk(votes))
    write_json(paths.RATINGS_SUMMARY, rated.summary)
    log.info(f"{len(images):,} images" + (f"; {describe_votes(votes)}." if len(votes) else "."))
    if len(rated.votes) < len(votes):
        log.info(f"{paths.JUNK_VOTES} lists the junk rows.")


def _from_project_root(path: str) -> str:
    """No artefact may hold an absolute path, even if the manifest or photos.source does."""
    return relative_path(Path(path), Path()) if Path(path).is_absolute() else path
