"""The standard columns of a plain table: what an image is called, and where and when it was taken."""

import unicodedata

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import Columns
from streetshift.sources.names import normal_name
from streetshift.sources.tables import Table

SPELLINGS = {
    "image_id": ("image_id", "uuid", "photo_id", "id"),
    "city": ("city", "city_name"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "longitude", "lng", "long"),
    "sequence_id": ("sequence_id", "sequence"),
    "year": ("year",),
}


def find_columns(table: Table, names: Columns, required: tuple[str, ...]) -> dict[str, str]:
    """Standard name to the table's own name, for the standard columns that it has."""
    found = {}
    for standard, spellings in SPELLINGS.items():
        if given := getattr(names, standard):
            found[standard] = table.require(given)
        elif standard in required:
            fix = f"If it has another name, rename it, or in a project set columns.{standard}."
            found[standard] = table.require(*spellings, fix=fix)
        elif name := table.find(*spellings):
            found[standard] = name
    return found


def read_locations(table: Table, names: Columns, *, need_positions: bool = True) -> pd.DataFrame:
    """`image_id`, `city`, `lat`, `lon`, `sequence_id` and `year`; absent optional ones are all missing."""
    found = find_columns(table, names, ("image_id", "city", *(("lat", "lon") if need_positions else ())))
    rows = pd.DataFrame({name: table.text(found[name]) for name in ("image_id", "city")})
    for name in ("image_id", "city"):
        table.refuse(found[name], rows[name].isna(), f"is not allowed: every row needs its {name}.")
    rounded = rows["image_id"].str.fullmatch(r"\d[.,]\d+[eE]\+\d+")
    table.refuse(found["image_id"], rounded, "is an id that a spreadsheet has rounded. Export ids as text.")
    table.refuse(found["image_id"], rows["image_id"].duplicated(), "is the id of an earlier row too.")
    check_city_spellings(rows["city"], str(table.path))

    for name in ("lat", "lon", "year"):
        rows[name] = table.numbers(found[name]) if name in found else np.nan
    if "lat" in found and "lon" in found:
        _check_positions(table, found, rows)
    sequences = table.labels(found["sequence_id"]) if "sequence_id" in found else None
    rows["sequence_id"] = pd.Series(sequences, index=rows.index, dtype="str")
    return rows[list(SPELLINGS)]


def check_city_spellings(cities: pd.Series, origin: str) -> None:
    seen: dict[str, str] = {}
    for city in cities.unique():
        letters = "".join(c for c in unicodedata.normalize("NFKD", city) if not "\u0300" <= c <= "\u036f")
        if (other := seen.setdefault(normal_name(letters) or city, city)) != city:
            raise UserError(f"{origin}: {other!r} and {city!r} look like one city. Spell it one way.")


def _check_positions(table: Table, found: dict[str, str], rows: pd.DataFrame) -> None:
    lat, lon = rows["lat"].abs(), rows["lon"].abs()
    projected = "is not in degrees. Convert projected coordinates to WGS 84."
    table.refuse(found["lon"], lon > 180, projected)
    table.refuse(found["lat"], lat > 180, projected)
    table.refuse(found["lat"], lat > 90, "is not a latitude. Are latitude and longitude swapped?")
    table.refuse(
        found["lat"], (lat == 0) & (lon == 0), "with longitude 0 is a placeholder. Leave both empty."
    )
