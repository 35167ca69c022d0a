"""What each column of a table of photos, descriptors or scores is for. Every command asks here."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.tables.names import matching, name_words, normal_name
from streetshift.tables.table import Table

# Mapillary Vistas classes, as Global Streetscapes spells them.
VISTAS_CLASSES = tuple(
    """
    Bird Ground-Animal Curb Fence Guard-Rail Barrier Wall Bike-Lane Crosswalk---Plain Curb-Cut Parking
    Pedestrian-Area Rail-Track Road Service-Lane Sidewalk Bridge Building Tunnel Person Bicyclist
    Motorcyclist Other-Rider Lane-Marking---Crosswalk Lane-Marking---General Mountain Sand Sky Snow Terrain
    Vegetation Water Banner Bench Bike-Rack Billboard Catch-Basin CCTV-Camera Fire-Hydrant Junction-Box
    Mailbox Manhole Phone-Booth Pothole Street-Light Pole Traffic-Sign-Frame Utility-Pole Traffic-Light
    Traffic-Sign-(Back) Traffic-Sign-(Front) Trash-Can Bicycle Boat Bus Car Caravan Motorcycle On-Rails
    Other-Vehicle Trailer Truck Wheeled-Slow Car-Mount Ego-Vehicle
    """.split()  # noqa: SIM905
)

PERCEPTION = ("Beautiful", "Boring", "Depressing", "Lively", "Safe", "Wealthy")

GREEN_VIEW = ("green_view", "green_view_index", "gvi")

_LONGITUDE = ("lon", "longitude", "lng", "long")
# Such as GPSLatitude or Mapillary's MAPLatitude. `city_lat` is not the photo's own.
_WHOSE = ("gps", "map", "pano", "image", "photo", "point", "computed")
# The standard columns of every table of rows.
SPELLINGS = {
    "image_id": ("image_id", "uuid", "photo_id", "id"),
    "city": ("city", "city_name"),
    "lat": ("lat", "latitude", *(f"{whose}_{name}" for whose in _WHOSE for name in ("lat", "latitude"))),
    "lon": (*_LONGITUDE, *(f"{whose}_{name}" for whose in _WHOSE for name in _LONGITUDE)),
    "sequence_id": ("sequence_id", "sequence", "sequence_key", "map_sequence_uuid"),
    "year": ("year",),
}
PATH = ("path", "image_path", "file_path", "file", "filename")
# Photos of one spot, such as the headings of a panorama.
PLACE = "place_id"
ROLES = (*SPELLINGS, "path", PLACE)

_OUTCOMES = (*GREEN_VIEW, *PERCEPTION, "typology", "safety", "beauty", "walkable", "walkability")
# They number the rows of one file, and say nothing of which row of another file is meant.
_ROW_NUMBERS = ("index", "level_0", "row", "rowid", "row_number", "fid", "ogc_fid", "gid", "oid", "objectid")
_BOOKKEEPING = (
    *(spelling for spellings in SPELLINGS.values() for spelling in spellings),
    *_ROW_NUMBERS,
    *("partition", "described", "labelled", "sha256", "x", "y", "easting", "northing"),
    *("month", "day", "hour", "date", "datetime", "time", "timestamp", "captured_at"),
    *("heading", "compass_angle", "fov", "is_pano"),
)
_NORMAL_BOOKKEEPING = frozenset(map(normal_name, _BOOKKEEPING))
NEVER_FEATURES = _NORMAL_BOOKKEEPING | frozenset(map(normal_name, _OUTCOMES))

_ID_WORDS = {"id", "ids", "uuid", "guid", "uid", "key"}
_PHOTO_WORDS = {"image", "img", "photo", "picture", "pic", "file", "filename", "frame", "thumb", "svi"}
_PLACE_WORDS = {"pano", "panoid", "panorama", "place", "location", "point", "spot", "site", "node", "address"}
_PLACE_NAME_WORDS = {*_PLACE_WORDS, *_ID_WORDS, "sample", "sampling", "survey", "no", "nr", "number"}
# A name with one of these anywhere is of the camera, the time or the position.
_CAPTURE_WORDS = {
    *(_ID_WORDS - {"key"}),
    *("heading", "compass", "azimuth", "hdg", "yaw", "fov", "focal", "exif", "gps"),
    *("pano", "panoid", "panorama", "panoramic", "sequence", "capture", "captured", "taken", "created"),
    *("datetime", "timestamp", "lat", "lon", "lng", "latitude", "longitude", "utm", "easting", "northing"),
}
# These are so only as a whole name, or after a word for the photo: `street_width` describes the street.
_CAPTURE_ALONE = {
    *("pitch", "roll", "tilt", "zoom", "iso", "exposure", "aperture", "speed", "orientation", "rotation"),
    *("width", "height", "size", "filesize", "quality", "angle", "direction", "alt"),
    *("no", "nr", "number", "index", "fold", "split", "time", "year", "month", "day", "hour", "date", "360"),
    *("altitude", "bearing"),
}
_JOINED_ID = re.compile(
    rf"({'|'.join(sorted({*_PHOTO_WORDS, *_PLACE_WORDS}))}"
    r"|osm|geo|seg(ment)?|way|edge|street|tract|seq|user)id\d*"
    r"|(zip|post(al)?)code"
)
_INDEX_OF_PANDAS_OR_R = re.compile(r"Unnamed: \d+|\.\.\.\d+|X\.\d+|#")
# Its tools put this before every field of the camera, as in MAPOrientation.
_MAPILLARY = re.compile("MAP[A-Z]+[a-z]")
_FEWEST_TO_SHOW_A_KEY = 10
_MOST_PHOTOS_OF_A_PLACE = 24


def refuse_unknown_roles(reading: Reading, known: Iterable[str]) -> None:
    """A misspelt name in --columns would otherwise do nothing."""
    names = list(known)
    for name, column in reading.columns.items():
        if column and not matching([name], names):
            shown = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
            raise UserError(
                f"--columns {name}={column}: nothing is called {name!r} here. Choose from {shown}."
            )


def describes_the_record(name: str) -> bool:
    """Whether a column is an id, a position, a time or a camera's setting: neither feature nor score."""
    parts = name_words(name)
    if not parts or _INDEX_OF_PANDAS_OR_R.fullmatch(name) or normal_name(name) in _NORMAL_BOOKKEEPING:
        return True
    *before, last = parts
    return (
        bool(_CAPTURE_WORDS.intersection(parts))
        or (parts[0] in ("camera", "cam") and last not in ("count", "counts", "share", "density"))
        or bool(_JOINED_ID.fullmatch("".join(parts)))
        or bool(_MAPILLARY.match(name))
        or last in ("key", "x", "y", "date")
        or (
            last in _CAPTURE_ALONE
            and set(before) <= {*_PHOTO_WORDS, "computed", "is", "local", "utc", "unix", "upload"}
        )
    )


def eligible_features(numeric_columns: Iterable[str], left_out: Iterable[str]) -> list[str]:
    """All but what describes the record, known outcomes and `left_out`."""
    banned = NEVER_FEATURES | {normal_name(name) for name in left_out}
    # The spread of an outcome's ratings is not known where the outcome is not.
    banned |= {name + spread for name in banned for spread in ("sd", "std", "se", "var", "votes")}
    return [c for c in numeric_columns if normal_name(c) not in banned and not describes_the_record(c)]


def is_row_number_name(column: str) -> bool:
    return normal_name(column) in map(normal_name, _ROW_NUMBERS) or bool(
        _INDEX_OF_PANDAS_OR_R.fullmatch(column)
    )


def counts_rows(table: Table, column: str) -> bool:
    """Whether a column is a file's own row number, by its name or because it goes up in ones."""
    return is_row_number_name(column) or goes_up_in_ones(table, column)


def goes_up_in_ones(table: Table, column: str) -> bool:
    if len(table.cells) < _FEWEST_TO_SHOW_A_KEY:
        return False
    first = table.first_rows().text(column).tolist()
    return any(first == list(map(str, range(start, start + len(first)))) for start in (0, 1))


def find_key(table: Table, measures: Collection[str] = ()) -> str | None:
    """The column that tells the rows apart, if any does. `measures` are known not to.

    A table without a usual name for it is keyed by its photos' paths, as a folder is; else by a column named
    like an id; else by one of distinct codes; and last by its own row numbers.
    """
    if named := table.find(*SPELLINGS["image_id"]):
        return named
    if (path := table.find(*PATH)) and path not in measures:
        return path
    taken = {*measures, *(table.find(*spellings) for spellings in SPELLINGS.values())}
    taken |= {table.find(name) for name in table.reading.columns.values() if name}
    first = table.first_rows()
    ranks = {name: _key_rank(first, name) for name in table.columns if name not in taken}
    for name in sorted((name for name in ranks if ranks[name]), key=ranks.__getitem__):
        if (values := table.text(name)).is_unique and not values.hasnans:
            return name
    return None


def _key_rank(table: Table, column: str) -> int:
    """1 for the likeliest key, and 0 for a column that cannot be one."""
    parts, cells = name_words(column), table.cells[column]
    if cells.dtype.kind not in "iufO" or not cells.astype("str").is_unique:
        return 0
    values = table.text(column)
    if values.str.fullmatch(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?").any():
        return 0
    if _ID_WORDS.intersection(parts) or set(parts) <= {*_PHOTO_WORDS, "panoid", "name", "no", "nr", "number"}:
        return 1 if _PHOTO_WORDS.intersection(parts) else 2
    if counts_rows(table, column):
        return 4
    if describes_the_record(column) or not values.str.fullmatch(r"\S*\d\S*").all():
        return 0
    # Whole numbers that happen to differ are more often a measure, unless they are long or lead the table.
    leads = column == table.columns[0] and len(values) >= _FEWEST_TO_SHOW_A_KEY
    return 3 if not table.looks_numeric(column) or leads or values.str.len().min() > 9 else 0


def find_places(table: Table, taken: Collection[str | None]) -> list[str]:
    """The columns whose values each name a few photos of one spot: all named so, or the likeliest."""
    if table.reading.columns.get(PLACE):
        return [table.require(PLACE)]
    ranks = {}
    for name in (name for name in table.columns if name not in taken):
        parts = set(name_words(name))
        # `place_safety` is of the place, and does not name it.
        named = bool(parts & _PLACE_WORDS) and (parts <= _PLACE_NAME_WORDS or not table.looks_numeric(name))
        is_id = bool(parts & _ID_WORDS)
        if named or is_id or not (describes_the_record(name) or table.looks_numeric(name)):
            sizes = table.labels(name).value_counts().to_numpy()
            # In a small table a few classes of street could be as rare as places are.
            fewest = 3 if named or is_id else _FEWEST_TO_SHOW_A_KEY
            if len(sizes) >= fewest and sizes.max() > 1 and np.median(sizes) <= _MOST_PHOTOS_OF_A_PLACE:
                ranks[name] = (not named, not is_id, -len(sizes))
    return [name for name in ranks if not ranks[name][0]] or sorted(ranks, key=ranks.__getitem__)[:1]


def invented_ids(rows: pd.Index) -> pd.Index:
    """For rows without a key. No real id looks like these, so none joins to them."""
    return "(row " + rows.astype("str") + ")"


def are_invented(ids: pd.Series) -> bool:
    return bool(ids.head(1).str.fullmatch(r"\(row \d+\)").any())
