"""Stage: read the source, and rate the dimensions that have only votes."""

from pathlib import Path

from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.formats import read_collection
from streetshift.lifelong import paths
from streetshift.lifelong.data.labels import add_indicator, check_labels, label_images, screen_votes
from streetshift.lifelong.data.ratings import count_junk, describe_votes, list_junk
from streetshift.runtime.environment import under_dvc
from streetshift.runtime.files import atomic, relative_path, write_csv, write_json, write_parquet
from streetshift.runtime.progress import log
from streetshift.settings.photos import PhotoSettings


def run() -> None:
    settings = PhotoSettings.load()
    collection = read_collection(Path(settings.source), Wanted.by(settings))
    if under_dvc():
        collection.require_photos_inside(Path(settings.source))
    votes = screen_votes(collection)
    log.info(f"{len(collection.images):,} images" + (f"; {describe_votes(votes)}." if len(votes) else "."))
    usable = votes.loc[votes["reason"].isna(), paths.VOTE_FIELDS]
    images = add_indicator(label_images(collection, usable, settings.ratings), settings.indicator)
    check_labels(images, settings.bounds)
    images["path"] = images["path"].map(_from_project_root, na_action="ignore").astype("str")

    with atomic(paths.RATED) as draft:
        write_parquet(draft / paths.RATED_IMAGES.name, images)
        write_parquet(draft / paths.RATED_VOTES.name, usable)
        write_csv(draft / paths.JUNK_VOTES.name, list_junk(votes))
    cast = usable["dimension"].value_counts()
    dimensions = {
        name: {
            "scores_from": "source" if name in collection.scored else settings.ratings.method,
            "votes": int(cast.get(name, 0)),
            "scored": int(images[name].notna().sum()),
            "missing": int(images[name].isna().sum()),
        }
        for name in settings.bounds
    }
    mark = synthetic_mark(is_synthetic(images["city"].dropna().unique()))
    write_json(paths.RATINGS_SUMMARY, mark | {"dimensions": dimensions, "junk_votes": count_junk(votes)})
    if len(usable) < len(votes):
        log.info(f"{paths.JUNK_VOTES} lists the junk rows.")


def _from_project_root(path: str) -> str:
    """No artefact may hold an absolute path, even if the manifest or photos.source does."""
    return relative_path(Path(path), Path()) if Path(path).is_absolute() else path
