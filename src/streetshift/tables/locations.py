"""The standard columns of a plain table: what an image is called, and where and when it was taken."""

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.tables.ids import repeated_ids
from streetshift.tables.names import place_key
from streetshift.tables.roles import PATH, SPELLINGS, find_key, find_places
from streetshift.tables.table import MISSING, Table

_NEAR_DEGREES, _FAR_DEGREES = 0.25, 1


def find_columns(table: Table, required: tuple[str, ...]) -> dict[str, str]:
    """Standard name to the table's own name, for the standard columns that it has."""
    found = {}
    for standard, spellings in SPELLINGS.items():
        if name := find_key(table) if standard == "image_id" else table.find(*spellings):
            found[standard] = name
        elif standard in required:
            table.require(*spellings)
    return found


def read_locations(table: Table, *, need_positions: bool = True) -> pd.DataFrame:
    """`image_id`, `city`, `lat`, `lon`, `sequence_id` and `year`; absent optional ones are all missing."""
    found = find_columns(table, ("image_id", "city", *(("lat", "lon") if need_positions else ())))
    return read_found(table, found)


def read_found(table: Table, found: dict[str, str]) -> pd.DataFrame:
    """Photos of one place count as a sequence, so that no split divides them."""
    rows = parse_locations(table, found)
    check_locations(table, found, rows)
    rows = rows.astype({"city": "str", "sequence_id": "str"})
    # Positions already keep a place together, and by a surer sign.
    for place in find_places(table, [*found.values(), table.find(*PATH)]) if rows["lat"].hasnans else ():
        rows["sequence_id"] = _joined_by_place(rows, table.labels(place), place)
    return rows


def _joined_by_place(rows: pd.DataFrame, places: pd.Series, column: str) -> pd.Series:
    """A place lies in one sequence: its own, or else the first of those that places link to it."""
    # Slow to import, and few tables need it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    places = f"{column} " + rows["city"] + "/" + places
    own = rows["sequence_id"].fillna(places)
    codes, names = pd.factorize(pd.concat([own, places.fillna(own)]), sort=True)
    first, second = codes.reshape(2, -1)[:, own.notna()]
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(names), len(names)))
    group = pd.Series(connected_components(links, directed=False)[1][first], index=own.dropna().index)
    return own.groupby(group).transform("min").reindex(rows.index).astype("str")


def parse_locations(table: Table, found: dict[str, str]) -> pd.DataFrame:
    """The part of `read_locations` that can be done batch by batch. Repeated text is categorical."""
    rows = {"image_id": table.ids(found["image_id"]), "city": table.categories(found["city"])}
    if found["image_id"] == (table.head or table).find(*PATH):
        rows["image_id"] = rows["image_id"].str.replace("\\", "/")
    for name, values in rows.items():
        table.refuse(found[name], values.isna(), f"is not allowed: every row needs its {name}.")
    nothing = pd.Series(np.nan, index=table.cells.index)
    for name in ("lat", "lon", "year"):
        rows[name] = table.numbers(found[name]) if name in found else nothing
    if "lat" in found and "lon" in found:
        check_positions(table, found["lat"], found["lon"], rows["lat"], rows["lon"])
    if "sequence_id" in found:
        rows["sequence_id"] = table.categories(found["sequence_id"], MISSING)
    else:
        rows["sequence_id"] = nothing.astype(pd.CategoricalDtype(pd.Index([], dtype="str")))
    return pd.DataFrame({name: rows[name] for name in SPELLINGS}, copy=False)


def check_locations(table: Table, found: dict[str, str], rows: pd.DataFrame) -> None:
    """The checks that compare a file's rows with each other."""
    table.refuse(found["image_id"], repeated_ids(rows["image_id"]), "is the id of an earlier row too.")
    if pair := _one_city_twice(rows["city"]):
        cause = f"and {pair[0]!r} look like one city. Spell it one way."
        table.refuse(found["city"], rows["city"] == pair[1], cause)
    if "lat" in found and "lon" in found:
        cause = "puts this row far from the rest of its city. Are latitude and longitude swapped?"
        table.refuse(found["lat"], _swapped_within_city(rows), cause)


def check_city_spellings(cities: pd.Series, origin: str) -> None:
    if pair := _one_city_twice(cities):
        raise UserError(f"{origin}: {pair[0]!r} and {pair[1]!r} look like one city. Spell it one way.")


def check_positions(table: Table, lat_column: str, lon_column: str, lat: pd.Series, lon: pd.Series) -> None:
    lat, lon = lat.abs(), lon.abs()
    projected = "is not in degrees. Convert projected coordinates to WGS 84, and leave unknown ones empty."
    table.refuse(lat_column, lat > 360, projected)
    table.refuse(lon_column, lon > 360, projected)
    table.refuse(lat_column, lat > 90, "is not a latitude. Are latitude and longitude swapped?")
    table.refuse(
        lon_column, lon > 180, "is not a longitude from -180 to 180. Subtract 360 from those past 180."
    )
    table.refuse(lat_column, (lat == 0) & (lon == 0), "with longitude 0 is a placeholder. Leave both empty.")


def _one_city_twice(cities: pd.Series) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for city in cities.unique():
        if (other := seen.setdefault(place_key(city), city)) != city:
            return other, city
    return None


def _swapped_within_city(rows: pd.DataFrame) -> pd.Series:
    """Rows that lie far from their city's middle, and would lie in it with their coordinates exchanged."""
    positions = rows[["lat", "lon"]]
    middles = positions.groupby(rows["city"], observed=False).median().to_numpy()
    city = rows["city"].cat.codes.to_numpy()
    far = np.flatnonzero(np.abs(rows["lat"].to_numpy() - middles[city, 0]) > _FAR_DEGREES)
    exchanged = positions.iloc[far].to_numpy()[:, ::-1]
    swapped = pd.Series(False, index=rows.index)
    swapped.iloc[far] = (np.abs(exchanged - middles[city[far]]) < _NEAR_DEGREES).all(axis=1)
    return swapped
