"""Perception scores for a folder or manifest of photos."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import geopandas as gpd
import pandas as pd
from filelock import FileLock

from streetshift.datasets.provenance import synthetic_mark
from streetshift.datasets.surveys.questions import one_row_a_photo
from streetshift.errors import UserError
from streetshift.runtime.hashing import digest, package_hash
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.columns import Reading
from streetshift.settings.compute import Compute
from streetshift.tables.polygons import POLYGON_SUFFIXES
from streetshift.tables.roles import PATH, ROLES, SPELLINGS, refuse_unknown_roles
from streetshift.tables.table import TABLE_SUFFIXES
from streetshift.use.ids import given_ids
from streetshift.use.rows import AUTOMATIC as AUTOMATIC
from streetshift.use.rows import Sources, as_source, locations, open_table, with_points
from streetshift.use.score_part import InMemory, PartScorer, SavedModel, scoring_cache, settled
from streetshift.vision.photos import photo_suffixes, stored_photo

# What is kept beside photos. Any other file in their folder is scored, or listed as skipped.
_COMPANIONS = {
    *TABLE_SUFFIXES,
    *POLYGON_SUFFIXES,
    *(".dbf", ".shx", ".prj", ".cpg", ".gpx", ".xmp", ".xml", ".md", ".html", ".yaml", ".log", ".ini", ".db"),
} - {".zip"}
# The most that an interruption can lose, and all that is in memory at a time.
_PHOTOS_A_PART = 32


@dataclass(frozen=True)
class Scored:
    scores: gpd.GeoDataFrame
    # `image_id` and `reason`.
    skipped: pd.DataFrame


def score(
    photos: Sources,
    model: InMemory | str | Path,
    compute: Compute = AUTOMATIC,
    *,
    columns: Mapping[str, str] | None = None,
    save: Callable[[Scored], object] | None = None,
    trust_code: bool = False,
) -> Scored:
    """A row a photo: each dimension with its 90% interval, `applicable`, `panorama` and the position.

    `photos` is a photo, a folder, a list of those, or a manifest with `path`. Given a model's folder, only
    the processes that score load it, and import PyTorch.
    A run that was stopped resumes, and so does one whose `save`, which is given the result, failed.
    """
    source = as_source(photos.to_frame("path") if isinstance(photos, pd.Series) else photos)
    listed = _list_photos(source, Reading.of(columns, None))
    # A cluster's machines could each settle on another precision. Local workers agree.
    compute = settled(compute) if compute.cluster else compute
    # In an order of their own, so that not even rounding depends on that of a manifest.
    paths = sorted(set(listed["path"].dropna()))
    if not paths:
        raise _none_scored(listed)
    parts = [paths[start : start + _PHOTOS_A_PART] for start in range(0, len(paths), _PHOTOS_A_PART)]
    if not isinstance(model, InMemory):
        saved = SavedModel.at(Path(model), trust_code is True)
    elif len(parts) > 1 or compute.cluster or save:
        saved = model.saved()
    else:
        # There is nothing to share out, or to resume.
        return _assemble(listed, model.score(paths, compute), source)
    run = digest(saved.identity, package_hash(), compute.device, paths)
    scorer = PartScorer(saved, compute, scoring_cache() / run[:32])
    # The same command, run twice at once, would otherwise delete the other's parts.
    with FileLock(scorer.work.with_suffix(".lock")):
        scored = _assemble(listed, pd.concat(run_jobs(scorer, parts, "Scoring photos", compute)), source)
        if save:
            save(scored)
        shutil.rmtree(scorer.work, ignore_errors=True)
    return scored


def _assemble(listed: pd.DataFrame, by_path: pd.DataFrame, given: object) -> Scored:
    mark = synthetic_mark(by_path.pop("synthetic").any())
    results = by_path.reindex(listed["path"]).set_axis(listed.index)
    reasons = results.pop("reason").where(listed["path"].notna(), listed["reason"])
    skipped = listed[["image_id"]].assign(reason=reasons).dropna()
    if len(skipped) == len(listed):
        raise _none_scored(skipped)
    rows = listed[["image_id"]].join(results[reasons.isna()], how="right")
    rows = rows.astype({"applicable": bool, "panorama": bool})
    # A manifest's position wins over the file's own.
    rows.update(listed[["lat", "lon"]].dropna())
    rows = rows.join(listed.filter(["city"])).assign(**mark)
    return Scored(with_points(rows, given), skipped.reset_index(drop=True))


def _none_scored(skipped: pd.DataFrame) -> UserError:
    return UserError(f"No photo could be scored. The first: {skipped['reason'].iloc[0]}")


def _list_photos(photos: Path | pd.DataFrame | list[str], reading: Reading) -> pd.DataFrame:
    """`image_id`, the position, and a `path`, or else the `reason` for skipping the row."""
    if isinstance(photos, list):
        if not (entries := [row for given in photos for row in _rows_of(given)]):
            raise UserError(f"{photos[0]} holds no photo.")
        return pd.DataFrame(entries)
    if isinstance(photos, Path) and photos.is_dir():
        found = [(path.relative_to(photos).as_posix(), path, reason) for path, reason in _walk(photos)]
        if not found:
            raise UserError(f"{photos} holds no photo. To score those in a manifest, give the manifest.")
        return pd.DataFrame([_file_row(*entry) for entry in found])
    if isinstance(photos, Path) and _is_photo(photos):
        return pd.DataFrame([_file_row(photos.name, photos, None)])
    refuse_unknown_roles(reading, ROLES)
    table = open_table(photos, reading=reading)
    column = table.require(*PATH)
    table = replace(table, cells=table.cells.assign(**{column: table.text(column).str.replace("\\", "/")}))
    table.refuse(column, table.cells[column].isna(), "names no photo.")
    # Paths stand in for ids, but need not be unique.
    if key := table.find(*SPELLINGS["image_id"]):
        city, *position = (table.find(*SPELLINGS[name]) for name in ("city", "lat", "lon"))
        table = one_row_a_photo(table, key, filter(None, (column, city, *position)), position)
    rows, paths = locations(table, key), table.text(column)
    rows = rows[["image_id", *(["city"] if table.find(*SPELLINGS["city"]) else []), "lat", "lon"]]
    rows["image_id"] = given_ids(table, table.cells[key], rows["image_id"]) if key else paths
    folder = (photos.parent if isinstance(photos, Path) else Path()).absolute()
    return rows.assign(path=[str(folder / path) for path in paths], reason=None).drop_duplicates()


def _rows_of(given: str) -> list[dict[str, object]]:
    """A photo's id is its path just as it was given, so that results join to the user's list."""
    if (path := Path(given).expanduser()).is_dir():
        return [_file_row(str(photo), photo, reason) for photo, reason in _walk(path)]
    return [_file_row(given, path, None)]


def _is_photo(path: Path) -> bool:
    if path.suffix.lower() in photo_suffixes():
        return True
    if path.suffix.lower() not in _COMPANIONS and path.is_file():
        with suppress(UserError), stored_photo(path):
            return True
    return False


def _walk(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """All that may be or hold a photo, with the reason if it cannot even be tried."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        yield folder, f"The folder cannot be read: {error.strerror}."
        return
    for entry in (entry for entry in entries if not entry.name.startswith(".")):
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(path)
        # Unlike pathlib's tests, these do not fail on a link into a forbidden folder.
        elif os.path.isdir(path):  # noqa: PTH112
            yield path, "It is a link to a folder, and is not followed. Score that folder by itself."
        elif path.suffix.lower() not in _COMPANIONS:
            is_file = os.path.isfile(path)  # noqa: PTH113
            yield path, None if is_file else "It is not a file, or is a link to one that is missing."


def _file_row(name: str, path: Path, reason: str | None) -> dict[str, object]:
    absolute = str(path.absolute())
    if absolute != _legible(absolute):
        reason = "Its path is not in UTF-8. Rename it."
    place = {"lat": float("nan"), "lon": float("nan")}
    return {"image_id": _legible(name), "path": None if reason else absolute, "reason": reason, **place}


def _legible(name: str) -> str:
    """A file's name can hold bytes that are no text, and that no table can hold."""
    return os.fsencode(name).decode(errors="backslashreplace")
