"""Place Pulse 1.0's score table (Salesses et al. 2013), and three forms of 2.0 (Dubey et al. 2016)."""

import re
from pathlib import Path, PureWindowsPath

import pandas as pd

from streetshift.datasets.surveys.collection import (
    PLACE_PULSE_STUDIES,
    Collection,
    Wanted,
    name_settlements,
    photos_by_stem,
    read_long_scores,
    read_score,
    sd_column,
)
from streetshift.datasets.surveys.votes import find_sides, read_vote_file, read_votes
from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.tables.locations import read_locations
from streetshift.tables.table import Table, read_table

# Place Pulse 1.0's columns, and the tables of 2.0's zip.
_SCORES = {"safe": "QS_Safer", "unique": "QS_Unique", "upperclass": "QS_Upperclass"}
ARCHIVE_TABLES = ("locations.tsv", "places.tsv", "votes.tsv", "qscores.tsv")
_LONG_PHOTO_NAME = re.compile(r"-?[\d.]+_-?[\d.]+_(?P<image_id>[^_]+)_(?P<city>.+)")
# Street View has no city south of 60 degrees, so a "latitude" beyond that is a longitude too.
_LATITUDES = (-60, 90)


def is_score_table(table: Table) -> bool:
    return bool(table.find(*_SCORES.values()) and table.find("File_Location"))


def read_score_table(table: Table, wanted: Wanted) -> Collection:
    images = read_locations(table)
    # File_Location is a path on the survey's web server, so only its last part means anything here.
    stems = table.text(table.require("File_Location")).map(
        lambda location: PureWindowsPath(location).stem, na_action="ignore"
    )
    photos = photos_by_stem(table.path.parent)
    images["path"] = stems.map(photos).astype("str").fillna(images["image_id"].map(photos).astype("str"))
    images["indicator"] = wanted.read_indicator(table)
    for dimension, column in _SCORES.items():
        if score := table.find(column):
            images[dimension] = read_score(table, score, dimension)
            if error := table.find(f"Error_{column}"):
                images[sd_column(dimension)] = table.measures(error)
    return Collection("the Place Pulse 1.0 score table", images)


def read_archive(folder: Path, wanted: Wanted) -> Collection:
    """The tab-separated tables of the zip. Its published scores are used only if its votes are absent."""
    ranges = Reading(columns={}, ranges=wanted.reading.ranges)
    locations, places = (read_table(folder / name, reading=ranges) for name in ARCHIVE_TABLES[:2])
    cities = dict(zip(*(places.text(places.require(name)) for name in ("_id", "place_name")), strict=True))
    ids = locations.text(locations.require("_id"))
    locations.refuse(locations.require("_id"), ids.isna() | ids.duplicated(), "is not a new image id.")
    images = pd.DataFrame(
        {
            "image_id": ids,
            "city": locations.text(locations.require("place_id")).map(cities),
            "path": ids.map(_photos(folder)["path"]),
            "lat": locations.numbers(locations.require("loc.0")),
            "lon": locations.numbers(locations.require("loc.1")),
            "indicator": wanted.read_indicator(locations),
        }
    )
    images = _without_junk_positions(images)
    kind = "Place Pulse 2.0, as in its zip"
    if (folder / "votes.tsv").is_file():
        return Collection(kind, images, read_vote_file(folder / "votes.tsv", wanted))
    if (folder / "qscores.tsv").is_file():
        scores = _published_scores(read_table(folder / "qscores.tsv", reading=ranges))
        return Collection(kind, images.join(scores, on="image_id"))
    raise UserError(f"{folder} has neither votes.tsv nor qscores.tsv, so its photos have no labels.")


def _published_scores(table: Table) -> pd.DataFrame:
    image, score = table.require("location_id"), table.require("trueskill.score")
    studies = table.text(table.require("study_id")).map(PLACE_PULSE_STUDIES)
    scores = pd.DataFrame(
        {
            "image_id": table.text(image),
            "dimension": studies,
            "": read_long_scores(table, score, studies),
            "_sd": table.measures(table.require("trueskill.stds.-1")),
        }
    ).dropna(subset=["image_id", "dimension"])
    table.refuse(image, scores.duplicated(["image_id", "dimension"]), "has two scores in one study.")
    wide = scores.pivot(index="image_id", columns="dimension")
    return wide.set_axis([dimension + suffix for suffix, dimension in wide.columns], axis=1)


def is_located_votes(table: Table) -> bool:
    return bool(table.find(*_spellings("lat", "left")) and find_sides(table))


def read_located_votes(table: Table, wanted: Wanted) -> Collection:
    """votes_clean.csv, votes.csv or final_data.csv, which describe each image within its votes."""
    if wanted.indicator:
        raise UserError(
            f"{table.path} has no row an image, so give photos.indicator as {{city: value, ...}}."
        )
    votes = read_votes(table, wanted)
    usable = votes.loc[votes["reason"].isna(), "row"]
    columns = zip(("left", "right"), find_sides(table) or (), strict=True)
    sides = [_mentions(table, side, column).loc[usable] for side, column in columns]
    images = _most_common_description(pd.concat(sides))
    if _impossible(images["lon"]) < _impossible(images["lat"]):
        # The original votes_clean.csv has these two names the wrong way round; some copies mend it.
        images = images.rename(columns={"lat": "lon", "lon": "lat"})
    images = _without_junk_positions(images)

    photos = _photos(table.path.parent).reindex(images["image_id"]).set_axis(images.index)
    images["path"] = photos["path"]
    if images["city"].isna().all():
        images["city"] = name_settlements(images["lat"], images["lon"], photos["city"])
    return Collection("Place Pulse 2.0 votes with positions", images, votes)


def _spellings(field: str, side: str) -> tuple[str, str]:
    return f"{field}_{side}", f"{side}_{field}"


def _mentions(table: Table, side: str, ids: str) -> pd.DataFrame:
    city = table.find(*_spellings("place_name", side))
    return pd.DataFrame(
        {
            "image_id": table.text(ids),
            "city": table.text(city) if city else "",
            "lat": table.text(table.require(*_spellings("lat", side))),
            "lon": table.text(table.require(*_spellings("long", side), *_spellings("lon", side))),
        }
    )


def _most_common_description(mentions: pd.DataFrame) -> pd.DataFrame:
    """One row an image. Some rows hold junk, so the mentions vote, and one with a position wins."""
    described = mentions.groupby(list(mentions.columns), dropna=False).size().reset_index(name="mentions")
    for name in ("lat", "lon"):
        plain = described[name].str.replace(",", ".").str.replace("\u2212", "-")
        described[name] = pd.to_numeric(plain, errors="coerce")
    described["located"] = described[["lat", "lon"]].notna().all(axis=1)
    best = described.sort_values(["located", "mentions"], ascending=False).drop_duplicates("image_id")
    return best.sort_index()[list(mentions.columns)].replace({"city": {"": None}})


def _without_junk_positions(images: pd.DataFrame) -> pd.DataFrame:
    """Users cannot be asked to mend a public data set, so such an image is listed as having no position."""
    lat, lon = images["lat"], images["lon"]
    real = (lat.abs() <= 90) & (lon.abs() <= 180) & ((lat != 0) | (lon != 0))
    return images.assign(lat=lat.where(real), lon=lon.where(real))


def _impossible(latitudes: pd.Series) -> int:
    return int((~latitudes.dropna().between(*_LATITUDES)).sum())


def _photos(folder: Path) -> pd.DataFrame:
    """`path` and `city` by image id, from files named <id> or <lat>_<lon>_<id>_<City>."""
    rows = []
    for stem, path in photos_by_stem(folder).items():
        match = _LONG_PHOTO_NAME.fullmatch(stem)
        rows.append((match["image_id"], path, match["city"]) if match else (stem, path, None))
    photos = pd.DataFrame(rows, columns=["image_id", "path", "city"], dtype="str")
    return photos.drop_duplicates("image_id").set_index("image_id")
