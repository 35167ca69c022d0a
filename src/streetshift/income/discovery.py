"""Which file of a user's folder holds what. `init` asks once and records the answer in params.yaml."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from streetshift.errors import UserError
from streetshift.settings.income import SYNTHETIC_IMAGES, Source
from streetshift.sources.ibge import (
    FCU_KEY,
    MEDIAN_INCOME,
    TRACT_KEY,
    read_keys,
    read_outcome_table,
    require_one_mesh,
)
from streetshift.sources.polygons import POLYGON_SUFFIXES, read_layer
from streetshift.sources.roles import SPELLINGS
from streetshift.sources.streetscapes import find_tables
from streetshift.sources.tables import TABLE_SUFFIXES, Table

Tables = Mapping[str, Table]


def discover_source(given: Source, fixed: Collection[str], outcome: str) -> tuple[Source, dict[str, Table]]:
    """Fill in the fields of `given` that the user has not `fixed`. Also returns the files that were read."""
    folder = given.path
    layers, tables = _read_folder(folder)
    chosen = given.model_dump()

    def choose(field: str, find: Callable[[], object]) -> None:
        if field not in fixed:
            chosen[field] = find()

    fcus = [name for name, layer in layers.items() if layer.find(FCU_KEY) and not layer.find(TRACT_KEY)]
    choose("settlements", lambda: _at_most_one(fcus, "settlements"))
    choose("tracts", lambda: [name for name in layers if name not in (*fcus, chosen["settlements"])])
    candidates = {name: layers.get(name) or read_layer(folder / name).table for name in chosen["tracts"]}
    if not candidates:
        raise UserError(f"{folder} holds no tract polygons ({', '.join(POLYGON_SUFFIXES)}).")
    choose("table", lambda: _outcome_table(folder, candidates, tables, outcome))
    if chosen["table"] and chosen["table"] not in tables:
        tables[chosen["table"]] = read_outcome_table(folder / chosen["table"])
    table = tables.get(chosen["table"])
    if not table:
        choose("tracts", lambda: [name for name, layer in candidates.items() if layer.find(outcome)])
    choose("key_column", lambda: _key_column([candidates[name] for name in chosen["tracts"]], table, outcome))
    if table:
        choose("tracts", lambda: _layers_of_table(candidates, table, chosen["key_column"]))
    choose("images", lambda: _images(given, {n: t for n, t in tables.items() if n != chosen["table"]}))
    return Source.parse(chosen, "income.source"), candidates | tables


def _read_folder(folder: Path) -> tuple[dict[str, Table], dict[str, Table]]:
    """The attributes of each polygon file, and each table. A folder may hold other things too."""
    layers: dict[str, Table] = {}
    tables: dict[str, Table] = {}
    streetscapes = find_tables(folder).values()
    for path in sorted(folder.glob("[!.]*")):
        name, errors = path.name, []
        if path.is_dir() or path in streetscapes:
            continue
        # A zip or a Parquet file may be of either kind.
        for suffixes, read, found in (
            (POLYGON_SUFFIXES, lambda file: read_layer(file).table, layers),
            ((*TABLE_SUFFIXES, ".zip"), read_outcome_table, tables),
        ):
            if path.suffix.lower() in suffixes and name not in layers:
                try:
                    found[name] = read(path)
                except UserError as error:
                    errors.append(str(error))
        if errors and name not in layers | tables:
            print(f"Not used: {' '.join(dict.fromkeys(errors))}")
    return layers, tables


def _at_most_one(names: Sequence[str], field: str) -> str | None:
    if len(names) > 1:
        raise UserError(f"Say whether to use {' or '.join(names)}: --set income.source.{field}=NAME.")
    return names[0] if names else None


def _outcome_table(folder: Path, layers: Tables, tables: Tables, outcome: str) -> str | None:
    if any(layer.find(outcome) for layer in layers.values()):
        return None
    names = [name for name, table in tables.items() if table.find(outcome)]
    if not names:
        raise UserError(f"No file in {folder} has a column {outcome!r}. Name the outcome with --target.")
    # Of IBGE's two releases, the later one is that with the median.
    return _at_most_one([name for name in names if tables[name].find(MEDIAN_INCOME)] or names, "table")


def _key_column(layers: list[Table], table: Table | None, outcome: str) -> str:
    """IBGE's key; else the first column that tells the rows apart and that polygons and table share."""
    keyed = table or layers[0]
    if keyed.find(TRACT_KEY):
        return TRACT_KEY
    for name in keyed.columns:
        values = keyed.text(name)
        measured = name == keyed.find(outcome) or values.str.fullmatch(r"-?\d+\.\d+").any()
        if (
            values.is_unique
            and not (measured or values.hasnans)
            and any(layer.find(name) for layer in layers)
        ):
            return name
    raise UserError(
        f"No column of {keyed.path} is a key that the polygons have too: --set income.source.key_column=NAME."
    )


def _layers_of_table(layers: Tables, table: Table, key: str) -> list[str]:
    """The polygon files that hold tracts of the outcome table."""
    listed = read_keys(table, key)
    used, reasons = [], []
    for name, layer in layers.items():
        try:
            keys = read_keys(layer, key)
            require_one_mesh({layer.path: keys, table.path: listed}, key)
        except UserError as error:
            reasons.append(str(error))
            continue
        if keys.isin(listed).any():
            used.append(name)
        else:
            reasons.append(
                f"{name} (key {keys.iloc[0]!r}) shares no key with {table.path.name} ({listed.iloc[0]!r})."
            )
    if not used:
        raise UserError(" ".join(reasons))
    for reason in reasons:
        print(f"Not used: {reason}")
    return used


def _images(source: Source, tables: Tables) -> str:
    folders = sorted(path for path in source.path.iterdir() if path.is_dir())
    # data/ and parquet/ are parts of the Global Streetscapes layout, which the first hit already covers.
    names = ["."] if find_tables(source.path) else [path.name for path in folders if find_tables(path)]
    latitude = [given] if (given := source.columns.get("lat")) else SPELLINGS["lat"]
    names += [name for name, table in tables.items() if table.find(*latitude)]
    if found := _at_most_one(names, "images"):
        return found
    raise UserError(
        f"{source.path} holds no image descriptors: add a table with lat and lon, or a Global Streetscapes "
        f"folder. To try the study on generated images, add --set income.source.images={SYNTHETIC_IMAGES}."
    )
