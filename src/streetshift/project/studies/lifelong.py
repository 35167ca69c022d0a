"""Setting a project up for the lifelong study."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from streetshift.datasets.surveys.collection import (
    PAPER_DIMENSIONS,
    STORED_IMAGES,
    VOTE_COLUMNS,
    Collection,
    Wanted,
    dimension_name,
)
from streetshift.datasets.surveys.formats import COLUMN_NAMES, SUFFIXES, read_collection
from streetshift.errors import UserError
from streetshift.lifelong.data.ingestion import add_to_snapshot, wanted_of
from streetshift.lifelong.data.labels import declared_range, suggest_bounds
from streetshift.lifelong.data.ratings import RATING_BOUNDS, describe_votes
from streetshift.project.params import Request, parse_assignments
from streetshift.runtime.progress import log
from streetshift.settings.columns import Reading
from streetshift.settings.photos import PhotoSettings
from streetshift.tables.archives import is_archive, unpacked
from streetshift.tables.intake import AS_CONFIGURED, Intake, Receipt, check_reading, column_names

SOURCE_KEY = "photos.source"


def configure(data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
    if request.link and is_archive(data):
        raise UserError(f"--link needs files that stay in place. Unpack {data}, and name the folder.")
    settings = PhotoSettings.from_params(params)
    # The template's indicator belongs to the demo.
    if not any(key.startswith("photos.indicator") for key in parse_assignments(request.assignments)):
        settings = settings.model_copy(update={"indicator": None})
    targets, exclude = (tuple(map(dimension_name, names)) for names in (request.targets, request.exclude))
    with unpacked(data, SUFFIXES) as source:
        check_reading(request.reading, [*COLUMN_NAMES, *targets], column_names(source), data)
        collection = read_collection(
            source, replace(Wanted.by(settings), dimensions=targets, exclude=exclude)
        )
    if request.link:
        collection.require_photos_inside(data)
    bounds = {
        name: _bounds(data, collection, name, settings)
        for name in _choose_dimensions(data, collection, targets)
    }

    images = collection.images
    log.info(
        f"Read {data} as {collection.kind}. Images: {len(images):,}. Cities: {images['city'].nunique()}."
    )
    # Otherwise the snapshot's receipt says these.
    for line in _describe(collection) if request.link else ():
        log.info(line)
    log.info(
        "Dimensions: " + ", ".join(f"{name} ({low:g} to {high:g})" for name, (low, high) in bounds.items())
    )
    if others := [name for name in collection.dimensions if name not in bounds]:
        log.info(f"Also there, for --target: {', '.join(others)}")
    return {"photos.bounds": bounds, "photos.indicator": settings.indicator}


def _describe(collection: Collection) -> list[str]:
    votes = [f"The data has {describe_votes(collection.votes)}."] if len(collection.votes) else []
    return [*collection.notes, *votes]


def _choose_dimensions(data: Path, collection: Collection, targets: tuple[str, ...]) -> list[str]:
    found = collection.dimensions
    if absent := [name for name in targets if name not in found]:
        raise UserError(f"{data} has no scores or votes for {absent[0]!r}, or --exclude names it too.")
    if not found:
        raise UserError(
            f"{data} has no scores. Add a column of them, or put scores.csv or votes.csv beside it."
        )
    if targets:
        return list(targets)
    papers = [name for name in PAPER_DIMENSIONS if name in found]
    if len(papers) == len(PAPER_DIMENSIONS):
        return papers
    return papers + [name for name in found if name not in papers]


def _bounds(data: Path, collection: Collection, dimension: str, reading: Reading) -> tuple[float, float]:
    if dimension not in collection.scored:
        return RATING_BOUNDS
    if collection.images[dimension].nunique() < 2:
        raise UserError(f"{data}: every image has the same {dimension!r}. Leave it out with --exclude.")
    # Ratings show their scale better than their means do.
    ratings = collection.ratings["rating"][collection.ratings["dimension"] == dimension]
    scores = ratings if len(ratings) else collection.images[dimension]
    return suggest_bounds(scores, declared_range(reading, dimension))


def snapshot(data: Path, folder: Path, params: Mapping[str, Any], intake: Intake = AS_CONFIGURED) -> Receipt:
    settings = PhotoSettings.from_params(params)
    # The settings describe the first data exactly, down to `dimension: none`. Later data may differ.
    is_first = intake == AS_CONFIGURED and not (folder / STORED_IMAGES).is_file()
    with unpacked(data) as source:
        wanted = Wanted.by(settings) if is_first else wanted_of(source, settings, intake, COLUMN_NAMES)
        collection = read_collection(source, wanted)
        if not collection.dimensions:
            raise UserError(
                f"{data} has none of the dimensions in photos.bounds: {', '.join(settings.bounds)}."
            )
        stored = replace(collection, votes=collection.votes[list(VOTE_COLUMNS)])
        receipt = add_to_snapshot(stored, folder, data, settings.bounds, intake)
    receipt.notes += _describe(collection)
    if absent := [name for name in settings.bounds if name not in collection.dimensions]:
        receipt.notes.append(f"{data} has no {', '.join(absent)}: new images are unlabelled there.")
    return receipt
