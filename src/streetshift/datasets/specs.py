"""SPECS (Quintana et al. 2025): fetching it, and reading it as Hugging Face lays it out."""

from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError

import pandas as pd

from streetshift.datasets.download import download, hub_url
from streetshift.datasets.surveys.collection import (
    Collection,
    Wanted,
    dimension_name,
    no_votes,
    photos_by_stem,
    read_long_scores,
)
from streetshift.datasets.surveys.votes import read_vote_file
from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.runtime.progress import log
from streetshift.tables.locations import read_locations
from streetshift.tables.table import Table, read_table

REPOSITORY = "matiasqr/specs"
METADATA = "svi/metadata.csv"
# labels/inferences holds a model's outputs, and is never read.
SCORES = "labels/processed/global_mapped_cleaned_qscores.csv"
VOTES = "labels/processed/global_mapped_cleaned.csv"


def read_specs(folder: Path, wanted: Wanted) -> Collection:
    metadata = read_table(folder / METADATA, reading=wanted.reading)
    images = read_locations(metadata, need_positions=False)
    images["path"] = images["image_id"].map(photos_by_stem(folder / "svi"))
    images["indicator"] = wanted.read_indicator(metadata)
    # The labels know an image by its number in the survey.
    numbers = metadata.text(metadata.require("Image number"))
    metadata.refuse(metadata.require("Image number"), numbers.duplicated(), "numbers an earlier image too.")

    if not (folder / SCORES).is_file() and not (folder / VOTES).is_file():
        raise UserError(f"{folder} has neither {SCORES} nor {VOTES}. Run `streetshift fetch specs`.")
    if (folder / SCORES).is_file():
        scores = _scores(read_table(folder / SCORES, reading=wanted.reading))
        images = images.join(scores.reindex(numbers).set_axis(images.index))
    votes = read_vote_file(folder / VOTES, wanted) if (folder / VOTES).is_file() else no_votes()
    ids = dict(zip(numbers, images["image_id"], strict=True))
    for side in ("left", "right"):
        votes[side] = votes[side].map(ids).astype("str").fillna(votes[side])
    return Collection("SPECS", images, votes)


def _scores(table: Table) -> pd.DataFrame:
    image = table.require("Image")
    questions = table.text(table.require("Question")).map(dimension_name, na_action="ignore")
    scores = pd.DataFrame(
        {
            "number": table.text(image),
            "dimension": questions,
            "score": read_long_scores(table, table.require("Score"), questions),
        }
    ).dropna()
    table.refuse(image, scores.duplicated(["number", "dimension"]), "has two scores for one question.")
    return scores.pivot(index="number", columns="dimension", values="score")


def fetch_specs(folder: Path, revision: str) -> None:
    """Download the files that the study reads. Those already in `folder` are kept."""
    record = folder / ".revision"
    if (folder / METADATA).exists() and record.exists() and record.read_text() != revision:
        raise UserError(f"{folder} holds the revision {record.read_text()}. Choose another folder.")
    write_bytes(record, revision.encode())
    for name in (METADATA, SCORES):
        download(hub_url(REPOSITORY, revision, name), folder / name)
    photos = _photo_names(folder / METADATA)
    log.info(f"Fetching the votes and {len(photos):,} photos.")
    absent = [name for name in (VOTES, *photos) if not _download_if_there(name, folder, revision)]
    if set(photos) <= set(absent):
        raise UserError(f"{REPOSITORY} has no photos, such as {photos[0]}. Its labels are in {folder}.")
    if absent:
        log.info(f"{len(absent):,} files are not in {REPOSITORY}, such as {absent[0]}.")
    log.info("SPECS is by Quintana et al. (2025), under CC BY-SA 4.0.")


def _photo_names(metadata: Path) -> list[str]:
    table = read_table(metadata)
    parts = []
    for column in (table.require("city"), table.require("uuid")):
        parts.append(table.text(column))
        # These become paths, which must stay inside the folder.
        table.refuse(column, ~parts[-1].str.fullmatch(r"[^./\\:][^/\\:]*"), "cannot be part of a file name.")
    return [f"svi/{city}/{uuid}.jpeg" for city, uuid in zip(*parts, strict=True)]


def _download_if_there(name: str, folder: Path, revision: str) -> bool:
    try:
        download(hub_url(REPOSITORY, revision, name), folder / name)
    except UserError as error:
        if isinstance(error.__cause__, HTTPError) and error.__cause__.code == HTTPStatus.NOT_FOUND:
            return False
        raise
    return True
