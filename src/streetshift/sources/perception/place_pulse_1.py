"""The Place Pulse 1.0 score table (Salesses et al. 2013)."""

from pathlib import PureWindowsPath

from streetshift.sources.locations import read_locations
from streetshift.sources.perception.collection import Collection, Wanted, read_score
from streetshift.sources.perception.dimensions import sd_column
from streetshift.sources.perception.photo_files import photos_by_stem
from streetshift.sources.tables import Table

_SCORES = {"safe": "QS_Safer", "unique": "QS_Unique", "upperclass": "QS_Upperclass"}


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
