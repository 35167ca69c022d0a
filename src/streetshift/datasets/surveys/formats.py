"""Telling the formats of rated photos apart."""

from dataclasses import replace
from pathlib import Path

from streetshift.datasets import place_pulse, specs
from streetshift.datasets.surveys.collection import (
    STORED_IMAGES,
    USUAL_DIMENSIONS,
    Collection,
    Wanted,
    read_snapshot,
)
from streetshift.datasets.surveys.manifest import add_scores, add_votes, read_manifest
from streetshift.datasets.surveys.questions import VOTE_ROLES, as_far_as_it_fits
from streetshift.datasets.surveys.votes import holds_votes, read_vote_table
from streetshift.errors import UserError
from streetshift.tables.roles import PATH, ROLES, refuse_unknown_roles
from streetshift.tables.table import TABLE_SUFFIXES, read_table

# What `--columns` takes, with any dimension that the user has named.
COLUMN_NAMES = (*ROLES, *VOTE_ROLES, *USUAL_DIMENSIONS)
SUFFIXES = (*TABLE_SUFFIXES, ".json")
# As mapillary_tools names it, and as people shorten that.
_DESCRIPTIONS = ("mapillary_image_description", "description")
_SCORES = ("scores", "ratings", "labels")


def read_collection(source: Path, wanted: Wanted) -> Collection:
    """Read a manifest, a public data set's table, or a folder that holds one."""
    refuse_unknown_roles(wanted.reading, (*COLUMN_NAMES, *wanted.dimensions))
    if source.name in place_pulse.ARCHIVE_TABLES and source.with_name("locations.tsv").is_file():
        source = source.parent
    if not source.exists():
        raise UserError(f"{source} does not exist. Run `dvc pull`, or correct photos.source.")
    collection = _read_folder(source, wanted) if source.is_dir() else _read_file(source, wanted)
    if unknown := set(wanted.exclude) - {*collection.dimensions, *collection.columns}:
        raise UserError(f"--exclude {min(unknown)}: {source} has no such column or question.")
    return collection.narrowed(wanted)


def _read_folder(folder: Path, wanted: Wanted) -> Collection:
    if (folder / STORED_IMAGES).is_file():
        return read_snapshot(folder)
    if (folder / specs.METADATA).is_file():
        return specs.read_specs(folder, wanted)
    if (folder / "locations.tsv").is_file():
        return place_pulse.read_archive(folder, wanted)

    entries = _entries(folder)
    tables = [path for path in entries if path.suffix.lower() in TABLE_SUFFIXES]
    # Beside a table of photos, a description.json is more likely about the data set.
    only_labels = all(path.stem.lower() in ("votes", *_SCORES) for path in tables)
    records = [path for path in entries if path.suffix.lower() == ".json" and only_labels]
    if manifest := _named(tables, "manifest") or _named(records, "manifest", *_DESCRIPTIONS):
        photos = read_manifest(read_table(manifest), wanted)
        return _with_labels(photos, manifest, wanted, any_votes=True)
    if located_votes := _named(tables, "votes_clean", "final_data", "votes"):
        return _read_file(located_votes, wanted)
    if len(tables) == 1:
        return _read_file(tables[0], wanted)
    if len(entries) == 1 and entries[0].is_dir():
        return _read_folder(entries[0], wanted)
    raise UserError(
        f"{folder} holds no manifest.csv, and is not a Place Pulse or SPECS download. Name the table to read."
    )


def _entries(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__MACOSX"))]


def _with_labels(
    photos: Collection, manifest: Path, wanted: Wanted, *, any_votes: bool = False
) -> Collection:
    """With the votes and scores beside a manifest, whose own numbers may be no scores at all."""
    tables = [p for p in _entries(manifest.parent) if p.suffix.lower() in TABLE_SUFFIXES and p != manifest]
    own = photos.scored
    is_scored = bool(set(own) & set(wanted.dimensions or USUAL_DIMENSIONS))
    lacks_some = not is_scored or bool(set(wanted.dimensions) - set(own))
    if (any_votes or lacks_some) and (votes := _named(tables, "votes")):
        photos = add_votes(photos, votes, wanted)
    if not lacks_some or not (scores := _named(tables, *_SCORES)):
        return photos
    try:
        both = add_scores(photos, scores, wanted)
    except UserError as error:
        if not is_scored and photos.votes.empty:
            raise
        # With labels from elsewhere, the table may be about something else.
        return replace(photos, notes=(*photos.notes, f"{scores} is not used. {error}"))
    confirmed = {*both.columns[len(photos.columns) :], *both.votes["dimension"].unique()}
    strays = tuple(name for name in own if name not in confirmed)
    if is_scored or wanted.dimensions or not strays or both.scored == own:
        return both
    note = f"The scores are those of {scores}. To use the manifest's {', '.join(strays)} too, give --target."
    return replace(both, notes=(*both.notes, note)).narrowed(replace(wanted, exclude=strays))


def _named(tables: list[Path], *stems: str) -> Path | None:
    for stem in stems:
        matches = [path for path in tables if path.stem.lower() == stem]
        if len(matches) > 1:
            raise UserError(f"Both {matches[0]} and {matches[1]} could be meant. Move one away.")
        if matches:
            return matches[0]
    return None


def _read_file(path: Path, wanted: Wanted) -> Collection:
    table = read_vote_table(path, wanted)
    if place_pulse.is_located_votes(table):
        return place_pulse.read_located_votes(table, wanted)
    if holds_votes(table) and not as_far_as_it_fits(table).find(*PATH):
        raise UserError(
            f"{path} holds votes but no cities or photos. Put it, as votes{path.suffix}, in a folder with a "
            "manifest.csv, and name that folder."
        )
    # In a table of images, unlike one of votes, a malformed line is an error.
    table = read_table(path, reading=wanted.reading)
    if place_pulse.is_score_table(table):
        return place_pulse.read_score_table(table, wanted)
    return _with_labels(read_manifest(table, wanted), path, wanted)
