"""Which file of a user's folder holds what. `init` records the answer in params.yaml."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import pandas as pd

from streetshift.datasets.ibge import (
    FCU_KEY,
    KEY,
    MEDIAN_INCOME,
    TRACT_KEY,
    read_keys,
    read_outcome_table,
    require_one_mesh,
)
from streetshift.datasets.streetscapes import find_tables
from streetshift.errors import UserError
from streetshift.income.data.tracts import as_spelt_in, read_for_outcomes
from streetshift.runtime.progress import log
from streetshift.settings.columns import Reading
from streetshift.settings.income import SYNTHETIC_IMAGES, Source
from streetshift.tables.names import matching
from streetshift.tables.polygons import POLYGON_SUFFIXES, read_layer
from streetshift.tables.roles import SPELLINGS, counts_rows
from streetshift.tables.table import TABLE_SUFFIXES, Table

Tables = Mapping[str, Table]
# Every area is a source for every other, so a whole state's municipalities would be a mistake.
MOST_AREAS = 10


def discover_source(given: Source, fixed: Collection[str], outcome: str) -> tuple[Source, dict[str, Table]]:
    """Fill in the fields of `given` that the user has not `fixed`. Also returns the files that were read."""
    folder = given.path
    layers, tables, unread = _read_files(sorted(folder.glob("[!.]*")), given)
    for line in unread:
        log.info(line)
    chosen = given.model_dump()

    def choose(setting: str, find: Callable[[], object]) -> None:
        if setting not in fixed:
            chosen[setting] = find()

    fcus = [name for name, layer in layers.items() if layer.find(FCU_KEY) and not layer.find(TRACT_KEY)]
    choose("settlements", lambda: _at_most_one(fcus, "settlements"))
    choose("tracts", lambda: [name for name in layers if name not in (*fcus, chosen["settlements"])])
    candidates = {
        name: layers.get(name) or read_for_outcomes(read_layer(folder / name).table, given)
        for name in chosen["tracts"]
    }
    if not candidates:
        raise UserError(f"{folder} holds no tract polygons ({', '.join(POLYGON_SUFFIXES)}).")
    choose("table", lambda: _outcome_table(folder, candidates, tables, outcome))
    if chosen["table"] and chosen["table"] not in tables:
        tables[chosen["table"]] = read_for_outcomes(read_outcome_table(folder / chosen["table"]), given)
    table = tables.get(chosen["table"])
    if not table:
        choose("tracts", lambda: [name for name, layer in candidates.items() if layer.find(outcome)])
    if "key_column" not in fixed:
        chosen["key_column"], own = _key_columns(
            [candidates[name] for name in chosen["tracts"]], table, outcome
        )
        if table and not matching([own], [chosen["key_column"]]):
            chosen["columns"][KEY] = own
            table = tables[chosen["table"]] = read_for_outcomes(table, Source.parse(chosen, "income.source"))
    if table:
        choose("tracts", lambda: _layers_of_table(candidates, table, chosen["key_column"]))
    choose("images", lambda: _images(given, {n: t for n, t in tables.items() if n != chosen["table"]}))
    return Source.parse(chosen, "income.source"), candidates | tables


def _read_files(paths: list[Path], reading: Reading) -> tuple[dict[str, Table], dict[str, Table], list[str]]:
    """The attributes of each polygon file, each table, and why others of these files cannot be read."""
    layers: dict[str, Table] = {}
    tables: dict[str, Table] = {}
    streetscapes, unread = find_tables(paths[0].parent).values() if paths else (), []
    for path in paths:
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
                    found[name] = read_for_outcomes(read(path), reading)
                except UserError as error:
                    errors.append(str(error))
        if errors and name not in layers | tables:
            unread.append(f"Not used: {' '.join(dict.fromkeys(errors))}")
    return layers, tables, unread


def _at_most_one(names: Sequence[str], setting: str) -> str | None:
    if len(names) > 1:
        raise UserError(f"Say whether to use {' or '.join(names)}: --set income.source.{setting}=NAME.")
    return names[0] if names else None


def _outcome_table(folder: Path, layers: Tables, tables: Tables, outcome: str) -> str | None:
    if any(layer.find(outcome) for layer in layers.values()):
        return None
    names = [name for name, table in tables.items() if table.find(outcome)]
    if not names:
        headers = "".join(f" {name} has {', '.join(table.columns[:6])}." for name, table in tables.items())
        raise UserError(
            f"No file in {folder} has a column {outcome!r}.{headers} Name the outcome with --target."
        )
    # Of IBGE's two releases, the later one is that with the median.
    return _at_most_one([name for name in names if tables[name].find(MEDIAN_INCOME)] or names, "table")


def _key_columns(layers: list[Table], table: Table | None, outcome: str) -> tuple[str, str]:
    """The polygons' key and the table's: IBGE's, or else columns that tell rows apart and share values."""
    keyed = table or layers[0]
    given = keyed.reading.columns.get(KEY)
    if keyed.find(TRACT_KEY) and not given:
        return TRACT_KEY, TRACT_KEY
    names = [keyed.require(given)] if given else [n for n in keyed.columns if _is_key(keyed, n, outcome)]
    # Two files' row numbers agree, whatever their rows are.
    names.sort(key=lambda name: counts_rows(keyed, name))
    shared = [(own, name) for name in names for layer in layers if (own := layer.find(name))]

    def joins(own: str, name: str, share: float) -> bool:
        known = pd.concat(layer.text(layer.require(own)) for layer in layers if layer.find(own)).dropna()
        found = as_spelt_in(keyed.text(name).dropna(), known).isin(known).sum()
        return bool(found > share * min(len(known), len(keyed.cells)))

    others = (
        (own, name)
        for name in names
        for layer in layers
        for own in layer.columns
        if (given or not counts_rows(keyed, name)) and _is_key(layer, own, outcome) and joins(own, name, 0.5)
    )
    joined = [pair for pair in shared if joins(*pair, 0)]
    keys = (pair for pair in joined if given or not counts_rows(keyed, pair[1]))
    if found := next(chain(keys, others, joined, shared), None):
        return found
    raise UserError(
        f"No column of {keyed.path} is a key that the polygons have too. Name theirs, with --set "
        f"income.source.key_column=NAME, and the table's if it differs, with --columns {KEY}=NAME."
    )


def _is_key(table: Table, name: str, outcome: str) -> bool:
    values = table.text(name).dropna()
    measured = name == table.find(outcome) or values.str.fullmatch(r"-?\d+\.\d*[1-9]\d*").any()
    return values.is_unique and len(values) > len(table.cells) / 2 and not measured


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
        if as_spelt_in(listed, keys).isin(keys).any():
            used.append(name)
        else:
            reasons.append(
                f"{name} (key {keys.iloc[0]!r}) shares no key with {table.path.name} ({listed.iloc[0]!r}). "
                "Do they cover the same place, with the same kind of key?"
            )
    if not used:
        raise UserError(" ".join(reasons))
    for reason in reasons:
        log.info(f"Not used: {reason}")
    return used


def _image_sources(folder: Path, tables: Tables, reading: Reading) -> list[str]:
    folders = sorted(path for path in folder.glob("*") if path.is_dir())
    # data/ and parquet/ are parts of the Global Streetscapes layout, which the first hit already covers.
    names = ["."] if find_tables(folder) else [path.name for path in folders if find_tables(path)]
    latitude = [*filter(None, [reading.columns.get("lat")]), *SPELLINGS["lat"]]
    return names + [name for name, table in tables.items() if table.find(*latitude)]


def _images(source: Source, tables: Tables) -> str:
    names = _image_sources(source.path, tables, source)
    if found := _at_most_one(names, "images"):
        return found
    raise UserError(
        f"{source.path} holds no image descriptors: add a table with lat and lon, or a Global Streetscapes "
        f"folder. To try the study on generated images, add --set income.source.images={SYNTHETIC_IMAGES}."
    )


@dataclass
class Offer:
    """What data that is new to a project has of each kind."""

    path: Path
    tracts: list[Path] = field(default_factory=list)
    table: Path | None = None
    settlements: Path | None = None
    images: Path | None = None
    # Of the polygons and the table.
    columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def paths(self) -> list[Path]:
        return [*self.tracts, *filter(None, (self.table, self.settlements, self.images))]


def find_offer(
    data: Path, source: Source, outcomes: Sequence[str], given: Reading, taken: Collection[str]
) -> Offer:
    """Files are told apart by their columns. Of several of a kind, those that `source` names are meant."""
    folder = data if data.is_dir() else data.parent
    paths = sorted(data.glob("[!.]*")) if data.is_dir() else [data]
    named = [name for name in (*source.tracts, source.table, source.settlements) if name]
    paths += [data / name for name in named if (data / name).is_file() and data / name not in paths]
    reading = Reading(columns=source.columns | given.columns, ranges={})
    layers, tables, notes = _read_files(paths, reading)
    found = layers | tables

    def choose(names: Iterable[str], usual: Collection[str | None]) -> list[Path]:
        options = {name: found[name].path if name in found else folder / name for name in names}
        usual_paths = [folder / name for name in usual if name]
        chosen = [path for path in options.values() if path in usual_paths] or list(options.values())
        notes.extend(
            f"Not used: {path}. To add it, ingest it alone."
            for path in options.values()
            if path not in chosen
        )
        return [path for path in chosen if path not in (folder / name for name in taken)]

    def one(names: Iterable[str], usual: str | None) -> Path | None:
        if len(chosen := choose(names, [usual])) > 1:
            raise UserError(f"{' and '.join(map(str, chosen))} are of one kind. Ingest them one at a time.")
        return chosen[0] if chosen else None

    keyed = {
        name for name, file in found.items() if file.find(file.reading.columns.get(KEY) or source.key_column)
    }
    located = _image_sources(data, tables, reading)
    # A table of images may have the outcome of each one's tract.
    listed = [
        name
        for name, table in tables.items()
        if any(map(table.find, outcomes))
        and (name not in located or (name in keyed and read_keys(table, source.key_column).is_unique))
        and table.path != folder / source.images
    ]
    fcus = [name for name in layers if name not in keyed and layers[name].find(source.settlement_key_column)]
    images = [name for name in located if name not in listed]
    if (data / source.images).is_dir() and source.images not in (".", *images):
        images.append(source.images)
    offer = Offer(
        data,
        tracts=choose((name for name in layers if name not in fcus), source.tracts),
        table=one([name for name in listed if tables[name].find(MEDIAN_INCOME)] or listed, source.table),
        settlements=one(fcus, source.settlements) if source.settlements else None,
        images=None if source.images == SYNTHETIC_IMAGES else one(images, source.images),
        notes=notes,
    )
    offer.columns = [name for file in found.values() if file.path in offer.paths() for name in file.columns]
    return offer
