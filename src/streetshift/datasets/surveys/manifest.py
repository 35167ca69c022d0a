"""A plain table of photos, with scores in it or with scores or votes beside it."""

import shlex
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd

from streetshift.datasets.surveys.collection import (
    Collection,
    Wanted,
    dimension_name,
    name_settlements,
    sd_column,
)
from streetshift.datasets.surveys.questions import NO_COLUMN, as_far_as_it_fits, is_ruled_out, one_row_a_photo
from streetshift.datasets.surveys.raters import Scores, read_scores
from streetshift.datasets.surveys.votes import read_vote_file
from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.tables.locations import find_columns, read_found
from streetshift.tables.names import normal_name
from streetshift.tables.roles import PATH, SPELLINGS, describes_the_record, find_key
from streetshift.tables.table import Table, read_table

# A folder of such a name says nothing of where its photos were taken.
_ANY_FOLDER = ("photos", "images", "data", "dcim")
_FEWEST_OF_A_CITY = 5


def read_manifest(table: Table, wanted: Wanted) -> Collection:
    table, notes = table.read_with(wanted.reading), []
    names = tuple(map(dimension_name, table.columns))
    if lacks_city := is_ruled_out(table, "city") or not table.find(*SPELLINGS["city"]):
        own, table = table, _in_one_city(table)
    path = table.require(*PATH)
    table = replace(table, cells=table.cells.assign(**{path: _from_own_folder(table, path)}))
    found = find_columns(table, ("image_id", "city"))
    ids = table.ids(found["image_id"])
    images = _read_photos(table, found, path)
    if lacks_city:
        if not is_ruled_out(own, "city"):
            _refuse_several_cities(own, images, {path, *found.values()})
        notes.append(f"{table.path} names no city, so its photos are all in {images['city'].iloc[0]!r}.")

    taken = {path, *found.values()}
    if (indicator := wanted.read_indicator(table)) is not None and wanted.indicator:
        images["indicator"] = ids.map(indicator.groupby(ids).median())
        taken.add(table.require(wanted.indicator))
    scores = read_scores(table, ids, found["image_id"], taken, wanted)
    if scores.table.columns.empty and not wanted.dimensions:
        cause = "is the id of an earlier row too, and no column holds ratings as numbers."
        table.refuse(found["image_id"], ids.duplicated(), cause)
    return _with_scores(Collection("an image manifest", images, columns=names, notes=tuple(notes)), scores)


def _with_scores(photos: Collection, scores: Scores) -> Collection:
    images = photos.images.drop(columns=scores.table.columns, errors="ignore").join(
        scores.table, on="image_id"
    )
    ratings = pd.concat([photos.ratings, scores.ratings], ignore_index=True)
    return replace(photos, images=images, ratings=ratings, notes=(*photos.notes, *scores.notes))


def _from_own_folder(table: Table, column: str) -> pd.Series:
    """A path may serve as an id, which must not depend on where the folder lies."""
    folder = table.path.parent.absolute().as_posix()
    return table.text(column).str.replace("\\", "/").str.removeprefix(f"{folder}/")


def _read_photos(table: Table, found: dict[str, str], path: str) -> pd.DataFrame:
    position = found.get("lat"), found.get("lon")
    table = one_row_a_photo(table, found["image_id"], (path, *found.values()), position)
    images = read_found(table, found)
    images["path"] = table.text(path).map(
        lambda name: (table.path.parent / name).as_posix(), na_action="ignore"
    )
    return images


def _in_one_city(table: Table) -> Table:
    folder = table.path.resolve().parent
    city = next((part.name for part in (folder, *folder.parents) if part.name.lower() not in _ANY_FOLDER), "")
    columns = {role: name for role, name in table.reading.columns.items() if normal_name(role) != "city"}
    reading = Reading(columns=columns, ranges=table.reading.ranges)
    return replace(table, cells=table.cells.assign(city=city or "city"), reading=reading)


def _refuse_several_cities(table: Table, images: pd.DataFrame, taken: set[str]) -> None:
    """A column of cities under a name that is not known must not vanish into one city."""
    remedy = f"If the photos are of one city, give --columns city={NO_COLUMN}."
    if images["lat"].notna().mean() > 0.5:
        towns = name_settlements(
            images["lat"], images["lon"], pd.Series(None, index=images.index, dtype="str")
        )
        if towns.nunique() > 1:
            places = " and ".join(towns.value_counts().index[:2])
            fix = f"It has photos at {places}: add one, or name it with --columns city=COLUMN. {remedy}"
            table.require(*SPELLINGS["city"], fix=fix)
        return
    for column in (name for name in table.columns if name not in taken and not describes_the_record(name)):
        by_photo = table.labels(column).groupby(images["image_id"].reindex(table.cells.index).ffill())
        sizes = by_photo.first().value_counts()
        is_of_the_photo = by_photo.nunique().max() == 1 and not table.looks_numeric(column)
        if is_of_the_photo and len(sizes) > 1 and sizes.median() >= _FEWEST_OF_A_CITY:
            fix = f"If {column!r} is the city, give --columns {shlex.quote(f'city={column}')}. {remedy}"
            table.require(*SPELLINGS["city"], fix=fix)


def add_votes(photos: Collection, path: Path, wanted: Wanted) -> Collection:
    votes = read_vote_file(path, wanted)
    ids = _ids_by_name(photos.images, pd.concat([votes["left"], votes["right"]]))
    sides = {side: votes[side].map(ids).astype("str").fillna(votes[side]) for side in ("left", "right")}
    return replace(photos, votes=votes.assign(**sides))


def add_scores(photos: Collection, path: Path, wanted: Wanted) -> Collection:
    """From a table that names each photo by its id or its file. A dimension that `photos` has stays."""
    table = as_far_as_it_fits(read_table(path, reading=wanted.reading))
    if table.find("applicable"):
        raise UserError(
            f"{path} holds a model's scores, as `score` writes them. Labels must come from people."
        )
    key = table.find(*SPELLINGS["image_id"], *PATH, "image", "photo") or find_key(table)
    names = table.ids(key := key or table.require(*SPELLINGS["image_id"])).str.replace("\\", "/")
    ids = names.map(_ids_by_name(photos.images, names))
    if ids.isna().all():
        raise UserError(
            f"{path}: no {key!r}, such as {names.iloc[0]!r}, is the id or the file name of a photo, such as "
            f"{photos.images['image_id'].iloc[0]!r}."
        )
    notes = (
        [f"{path} has {ids.isna().sum():,} rows on other photos, such as {names[ids.isna()].iloc[0]!r}."]
        if ids.hasnans
        else []
    )
    table = replace(table, cells=table.cells[ids.notna()])
    taken = {table.find(*spellings) for spellings in (*SPELLINGS.values(), PATH)}
    photos = replace(
        photos, columns=(*photos.columns, *map(dimension_name, table.columns)), notes=(*photos.notes, *notes)
    )
    scores = read_scores(table, ids.dropna(), key, taken, wanted)
    if held := [name for name in photos.dimensions if name in scores.table]:
        scores = Scores(
            scores.table.drop(columns=[*held, *map(sd_column, held)], errors="ignore"),
            scores.ratings[~scores.ratings["dimension"].isin(held)],
            [f"{path} is not used for {', '.join(held)}: the manifest or its votes come first."],
        )
    return _with_scores(photos, scores)


def _ids_by_name(images: pd.DataFrame, names: pd.Series) -> pd.Series:
    """Photos' ids under whichever way of naming them most of `names` use: by id, or else by file."""
    ids = images["image_id"]
    used = pd.Index(names.dropna().unique())
    ways = [ids]
    if not used.isin(ids).all():
        files = images["path"].map(PurePosixPath, na_action="ignore")
        ways += [files.map(str, na_action="ignore"), files.map(lambda file: file.name, na_action="ignore")]
        # A bare number is more likely another table's id than a file's stem, unless files are the only ids.
        if ids.str.endswith(files.iloc[0].suffix if files.notna().iloc[0] else "/").all():
            ways.append(files.map(lambda file: file.stem, na_action="ignore"))
    lookups = [
        ids.set_axis(way)[~way.duplicated(keep=False).to_numpy() & way.notna().to_numpy()] for way in ways
    ]
    return max(lookups, key=lambda lookup: used.isin(lookup.index).sum())
