"""Reading the study's tracts, outcomes and settlements, and choosing its images' features."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from streetshift.datasets.descriptors import Descriptors
from streetshift.datasets.ibge import (
    ABSENT,
    SUPPRESSED,
    read_keys,
    read_outcome_table,
    read_outcomes,
    require_one_mesh,
)
from streetshift.datasets.us_census import SUMMARY_LEVEL
from streetshift.errors import UserError
from streetshift.settings.columns import Range, Reading
from streetshift.settings.income import Areas, Source
from streetshift.spatial.areas import OUTSIDE, centroids, locate_points
from streetshift.spatial.sphere import local_metres, unit_vectors
from streetshift.tables.names import given_among, matching
from streetshift.tables.polygons import one_shape_a_key, read_layer
from streetshift.tables.roles import ROLES, eligible_features
from streetshift.tables.table import Table


@dataclass(frozen=True)
class Census:
    # Sorted by `tract_id`, with `area`, `lat`, `lon` and `shape`.
    tracts: pd.DataFrame
    # One row a tract and outcome, whether or not it has a value.
    outcomes: pd.DataFrame
    # How many polygons were repaired, united or left out.
    mended: dict[str, int]
    # What the user should know of how the outcomes were joined.
    notes: list[str]
    # The range that the user declared for each outcome.
    ranges: dict[str, Range]


def read_census(source: Source, areas: Areas, outcome_names: Sequence[str]) -> Census:
    layers = {source.path / name: read_layer(source.path / name) for name in source.tracts}
    tables = {path: layer.table for path, layer in layers.items()}
    if source.table:
        tables[source.path / source.table] = read_outcome_table(source.path / source.table)
    tables = {path: read_for_outcomes(table, source) for path, table in tables.items()}
    keys = {path: read_keys(table, source.key_column) for path, table in tables.items()}
    require_one_mesh(keys, source.key_column)

    pieces = pd.concat(
        pd.DataFrame(
            {"tract_id": keys[path], "area": _area_of_rows(layer.table, areas), "shape": layer.shapes}
        )
        for path, layer in layers.items()
    )
    tracts, mended = _unite_pieces(pieces.dropna(subset="area"), areas)
    mended["rows_in_no_area"] = int(pieces["area"].isna().sum())
    origins = [source.path / source.table] if source.table else list(layers)
    notes = []
    if source.table:
        given, keys[origins[0]] = keys[origins[0]], as_spelt_in(keys[origins[0]], pieces["tract_id"])
        notes = _describe_join(tracts["tract_id"], given, keys[origins[0]], source.table)
    listed = pd.concat(read_outcomes(tables[path], keys[path], outcome_names) for path in origins)
    outcomes = _outcomes_of_tracts(tracts, listed.drop_duplicates(), origins[0])
    for name, count in outcomes.loc[outcomes["status"] == SUPPRESSED, "outcome"].value_counts().items():
        notes.append(f"{name} is suppressed in {count:,} tracts, which are neither fitted nor scored.")
    first = tables[origins[0]]
    ranges = {name: first.range_of(first.require(name)) for name in outcome_names}
    return Census(tracts, outcomes, mended, notes, ranges)


def _area_of_rows(table: Table, areas: Areas) -> pd.Series:
    """Missing for rows that belong to no area of the study."""
    if areas.column is None:
        return pd.Series("Area", index=table.cells.index)
    values = table.text(table.require(areas.column, fix="Correct income.areas.column."))
    if not areas.groups:
        return values
    return values.map({value: group.name for group in areas.groups for value in group.values})


def _unite_pieces(pieces: pd.DataFrame, areas: Areas) -> tuple[pd.DataFrame, dict[str, int]]:
    for group in areas.groups:
        if not (pieces["area"] == group.name).any():
            wanted = f"{areas.column} {' or '.join(group.values)}"
            raise UserError(f"income.areas: no tract has {wanted} ({group.name}). Add its polygons.")
    shapes, mended = one_shape_a_key(pieces["tract_id"], pieces["shape"])
    if len(shapes) < 2:
        raise UserError(
            f"The study needs many tracts, but income.source and income.areas give {len(shapes)}."
        )
    area = pieces[["tract_id", "area"]].drop_duplicates().set_index("tract_id")["area"].astype("str")
    if area.index.has_duplicates:
        raise UserError(f"Tract {area.index[area.index.duplicated()][0]} has pieces in two areas. Keep one.")
    lat, lon = centroids(shapes)
    tracts = pd.DataFrame({"area": area[shapes.index], "lat": lat, "lon": lon, "shape": shapes})
    if tracts["area"].nunique() == 1:
        tracts["area"] += " " + _halves(tracts)
    return tracts.reset_index(names="tract_id").astype({"tract_id": "str"}), mended


def _halves(tracts: pd.DataFrame) -> pd.Series:
    """A lone area has nowhere to transfer to, so it is cut across its length into equal numbers of tracts."""
    east, north = local_metres(unit_vectors(tracts["lat"], tracts["lon"]))
    along, sides = (east, ("west", "east")) if east.std() >= north.std() else (north, ("south", "north"))
    return pd.Series(np.where(along <= np.median(along), *sides), index=tracts.index)


def _outcomes_of_tracts(tracts: pd.DataFrame, listed: pd.DataFrame, origin: Path) -> pd.DataFrame:
    keys = ["outcome", "tract_id"]
    if (twice := listed.duplicated(keys)).any():
        raise UserError(f"Tract {listed['tract_id'][twice].iloc[0]} has other outcomes in each of two files.")
    if not tracts["tract_id"].isin(listed["tract_id"]).any():
        raise UserError(
            f"No key of {origin} (such as {listed['tract_id'].iloc[0]!r}) is the key of a tract "
            f"(such as {tracts['tract_id'].iloc[0]!r}). Do they cover the same place, with the same digits?"
        )
    wanted = listed[["outcome"]].drop_duplicates().merge(tracts[["tract_id"]], how="cross")
    return wanted.merge(listed, how="left", on=keys).fillna({"status": ABSENT})


def read_for_outcomes(table: Table, reading: Reading) -> Table:
    """One setting names the columns of polygons, outcomes and images, and each file has only some of them."""
    columns = {name: own for name, own in given_among(reading, table.columns).items() if name not in ROLES}
    return table.read_with(Reading(columns=columns, ranges=reading.ranges))


def image_reading(source: Source) -> Reading:
    return Reading(
        columns={name: own for name, own in source.columns.items() if name in ROLES}, ranges=source.ranges
    )


def read_settlements(source: Source, tracts: pd.DataFrame) -> pd.Series | None:
    """Shapes by key, of the settlements near the tracts; None if the study has no boundaries."""
    if source.settlements is None:
        return None
    layer = read_layer(source.path / source.settlements)
    column = layer.table.require(source.settlement_key_column, fix="Set income.source.settlement_key_column.")
    near = np.unique(shapely.STRtree(tracts["shape"]).query(layer.shapes.to_numpy())[0])
    return one_shape_a_key(read_keys(layer.table, column).iloc[near], layer.shapes.iloc[near])[0]


def choose_features(images: Descriptors, wanted: Sequence[str] | str, left_out: Sequence[str]) -> list[str]:
    """`all`, or the named columns. The gate, not this, judges whether a named one is allowed."""
    numeric = images.numeric_columns()
    if wanted != "all" and (unknown := [name for name in wanted if not matching([name], numeric)]):
        raise UserError(f"income.features.columns: {images.path} has no numeric column {unknown[0]!r}.")
    if features := eligible_features(numeric, left_out) if wanted == "all" else matching(wanted, numeric):
        return features
    raise UserError(f"{images.path} has no numeric column to use as a feature.")


def key_at(points: pd.DataFrame, shapes: pd.Series) -> pd.Series:
    """The key of the shape at each point. Shapes come in key order, so on a border the lowest key wins."""
    found = locate_points(points["lat"], points["lon"], shapes)
    keys = pd.array(shapes.index, dtype="str").take(np.where(found == OUTSIDE, -1, found), allow_fill=True)
    return pd.Series(keys, index=points.index)


def as_spelt_in(keys: pd.Series, known: pd.Series, *, any_prefix: bool = True) -> pd.Series:
    """Each key as `known` writes it, where only one of those can be meant; else as it is."""
    known = known.drop_duplicates()
    free, open_keys = known[~known.isin(keys)], keys[~keys.isin(known)].drop_duplicates()
    if free.empty or open_keys.empty:
        return keys
    theirs, ours = _bare(free), _bare(open_keys)
    if any_prefix and len(free) == len(known) and not ours.isin(theirs).any():
        if theirs.str.isdigit().all():
            ours = _bare(_without_prefix(ours))
        elif ours.str.isdigit().all():
            theirs = _bare(_without_prefix(theirs))
    meant = free.set_axis(theirs)[~theirs.duplicated(keep=False).to_numpy()]
    spellings = ours.map(meant).set_axis(open_keys)[~ours.duplicated(keep=False).to_numpy()]
    return keys.map(spellings).astype("str").fillna(keys)


def _bare(keys: pd.Series) -> pd.Series:
    """Spreadsheets drop leading zeros, and pandas adds .0 to numbers in a column with gaps."""
    keys = keys.str.upper().str.replace(SUMMARY_LEVEL, "", regex=True)
    return keys.str.replace(r"^0*(\d+?(\.\d*[1-9]\d*)?)(\.0+)?$", r"\1", regex=True)


def _without_prefix(keys: pd.Series) -> pd.Series:
    """If all have the same text before their number."""
    prefixes = keys.str.replace(r"\d+$", "", regex=True)
    return keys.str.removeprefix(prefixes.iloc[0]) if prefixes.nunique() == 1 else keys


def _describe_join(tracts: pd.Series, given: pd.Series, joined: pd.Series, table: str) -> list[str]:
    """What a user must know of a join that was not one to one. `joined` are the `given` keys, respelt."""
    notes = []
    if len(respelt := given[given != joined]):
        example = f"{respelt.iloc[0]!r} as {joined[given != joined].iloc[0]!r}"
        notes.append(f"{respelt.nunique():,} keys of {table} are read as the polygons write them: {example}.")
    if len(absent := tracts[~tracts.isin(joined)]):
        spare = given[~joined.isin(tracts)]
        notes.append(
            f"{len(absent):,} of {len(tracts):,} tracts, such as {absent.iloc[0]!r}, have no row in {table}, "
            "and so no outcome."
            + (
                f" {spare.nunique():,} of its keys, such as {spare.iloc[0]!r}, match none."
                if len(spare)
                else ""
            )
        )
    return notes
