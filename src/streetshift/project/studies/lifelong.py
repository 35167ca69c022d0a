"""Setting a project up for the lifelong study."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.lifelong.data.bounds import suggest_bounds
from streetshift.lifelong.data.ingestion import add_to_snapshot
from streetshift.lifelong.data.labels import check_within_bounds
from streetshift.lifelong.data.ratings import RATING_BOUNDS, describe_votes
from streetshift.project.params import parse_assignments
from streetshift.project.request import Request
from streetshift.settings.photos import PhotoSettings
from streetshift.sources.perception.archives import is_archive, unpacked
from streetshift.sources.perception.collection import Collection, Wanted
from streetshift.sources.perception.dimensions import PAPER_DIMENSIONS, dimension_name
from streetshift.sources.perception.formats import read_collection
from streetshift.sources.tables import TABLE_SUFFIXES

SOURCE_KEY = "photos.source"


def configure(data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
    if request.link and is_archive(data):
        raise UserError(f"--link needs files that stay in place. Unpack {data}, and name the folder.")
    settings = PhotoSettings.from_params(params)
    # The template's indicator belongs to the demo.
    if not any(key.startswith("photos.indicator") for key in parse_assignments(request.assignments)):
        settings = settings.model_copy(update={"indicator": None})
    targets, exclude = (tuple(map(dimension_name, names)) for names in (request.targets, request.exclude))
    with unpacked(data, TABLE_SUFFIXES) as source:
        collection = read_collection(
            source, replace(Wanted.by(settings), dimensions=targets, exclude=exclude)
        )
    if request.link:
        collection.require_photos_inside(data)
    bounds = {name: _bounds(data, collection, name) for name in _choose_dimensions(data, collection, targets)}

    images = collection.images
    print(f"Read {data} as {collection.kind}. Images: {len(images):,}. Cities: {images['city'].nunique()}.")
    if len(collection.votes):
        print(f"It has {describe_votes(collection.votes)}.")
    print("Dimensions:", ", ".join(f"{name} ({low:g} to {high:g})" for name, (low, high) in bounds.items()))
    if others := [name for name in collection.dimensions if name not in bounds]:
        print(f"Also there, for --target: {', '.join(others)}")
    return {"photos.bounds": bounds, "photos.indicator": settings.indicator}


def _choose_dimensions(data: Path, collection: Collection, targets: tuple[str, ...]) -> list[str]:
    found = collection.dimensions
    if absent := [name for name in targets if name not in found]:
        raise UserError(f"{data} has no scores or votes for {absent[0]!r}, or --exclude names it too.")
    if not found:
        raise UserError(
            f"{data} has no scores. Add a column of them, or name a folder with manifest.csv and votes.csv."
        )
    if targets:
        return list(targets)
    papers = [name for name in PAPER_DIMENSIONS if name in found]
    if len(papers) == len(PAPER_DIMENSIONS):
        return papers
    return papers + [name for name in found if name not in papers]


def _bounds(data: Path, collection: Collection, dimension: str) -> tuple[float, float]:
    if dimension not in collection.scored:
        return RATING_BOUNDS
    if collection.images[dimension].nunique() < 2:
        raise UserError(f"{data}: every image has the same {dimension!r}. Leave it out with --exclude.")
    return suggest_bounds(collection.images[dimension])


def snapshot(data: Path, folder: Path, params: Mapping[str, Any]) -> None:
    settings = PhotoSettings.from_params(params)
    with unpacked(data) as source:
        collection = read_collection(source, Wanted.by(settings))
        if not collection.dimensions:
            raise UserError(
                f"{data} has none of the dimensions in photos.bounds: {', '.join(settings.bounds)}."
            )
        for dimension in collection.scored:
            check_within_bounds(collection.images, dimension, settings.bounds[dimension])
        add_to_snapshot(collection, folder)
    if absent := [name for name in settings.bounds if name not in collection.dimensions]:
        print(f"{data} has no {', '.join(absent)}: new images are unlabelled there.")
