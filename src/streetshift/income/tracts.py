"""Reading the study's tracts, their outcomes and the settlements that lie in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from streetshift.errors import UserError
from streetshift.income.keys import as_spelt_in, describe_join
from streetshift.settings.columns import Range, Reading
from streetshift.settings.income import Areas, Source
from streetshift.sources.ibge import (
    ABSENT,
    SUPPRESSED,
    read_keys,
    read_outcome_table,
    read_outcomes,
    require_one_mesh,
)
from streetshift.sources.names import matching
from streetshift.sources.polygons import one_shape_a_key, read_layer
from streetshift.sources.roles import ROLES
from streetshift.sources.tables import Table
from streetshift.spatial.areas import centroids
from streetshift.spatial.sphere import local_metres, unit_vectors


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


def read_for_outcomes(table: Table, reading: Reading) -> Table:
    """One setting names the columns of polygons, outcomes and images, and each file has only some of them."""
    named = {name: own for name, own in reading.columns.items() if own and name not in ROLES}
    columns: dict[str, str | None] = {
        name: own for name, own in named.items() if matching([own], table.columns)
    }
    return table.read_with(Reading(columns=columns, ranges=reading.ranges))


def image_reading(source: Source) -> Reading:
    return Reading(
        columns={name: own for name, own in source.columns.items() if name in ROLES}, ranges=source.ranges
    )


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
        notes = describe_join(tracts["tract_id"], given, keys[origins[0]], source.table)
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


def read_settlements(source: Source, tracts: pd.DataFrame) -> pd.Series | None:
    """Shapes by key, of the settlements near the tracts; None if the study has no boundaries."""
    if source.settlements is None:
        return None
    layer = read_layer(source.path / source.settlements)
    column = layer.table.require(source.settlement_key_column, fix="Set income.source.settlement_key_column.")
    near = np.unique(shapely.STRtree(tracts["shape"]).query(layer.shapes.to_numpy())[0])
    return one_shape_a_key(read_keys(layer.table, column).iloc[near], layer.shapes.iloc[near])[0]
