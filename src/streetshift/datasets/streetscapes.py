"""Global Streetscapes: fetching a few cities, and reading its tables, joined on `uuid` a batch at a time.

Each published table is one Parquet file for all cities. A fetch reads only the columns in use, of the row
groups that hold a wanted image, and each finished row group is kept so that a broken run can resume.
"""

import difflib
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streetshift.datasets.download import hub_url
from streetshift.datasets.provenance import GLOBAL_STREETSCAPES
from streetshift.errors import UserError
from streetshift.runtime.files import atomic, read_json, write_json, write_parquet
from streetshift.runtime.hashing import digest
from streetshift.runtime.progress import track
from streetshift.settings.columns import AS_SAVED, Reading
from streetshift.tables.batches import (
    DISAGREES,
    LabelCells,
    Placed,
    Positions,
    align,
    reordered,
    stack,
    wanted_rows,
)
from streetshift.tables.ids import IdIndex, RowFinder, id_order, repeated_ids
from streetshift.tables.locations import check_positions
from streetshift.tables.names import matching, normal_name
from streetshift.tables.roles import GREEN_VIEW, PERCEPTION, SPELLINGS, VISTAS_CLASSES
from streetshift.tables.table import MISSING_CLASS, Table, TableFile

REPOSITORY = "NUS-UAL/global-streetscapes"
REVISION = "7bd2e7697a3cb5f74ff05bd718babdb927f8b60d"

CITY_COLUMNS = ("city_id", "city", "city_ascii", "country")
# The columns that streetshift reads, besides `uuid`. Features come from `instances` alone:
# `segmentation` has the same 65 names, but as pixel counts they give green view away.
TABLES: dict[str, tuple[str, ...]] = {
    "simplemaps": CITY_COLUMNS,
    "metadata_common_attributes": ("lat", "lon", "year", "sequence_id"),
    "instances": VISTAS_CLASSES,
    "segmentation": ("Vegetation", "Total", "green_view_index"),
    "places365": ("place",),
    "perception": PERCEPTION,
}
_REQUIRED = ("simplemaps", "metadata_common_attributes", "instances")
_TEXT = (*CITY_COLUMNS, "sequence_id", "place")
# Blank in some releases, or worked out from other columns.
_OPTIONAL = ("city_ascii", "country", "green_view_index", "year", "sequence_id")
# As a country, NA is Namibia.
_NO_VALUE = {"country": ("null",), "place": MISSING_CLASS}
_LAYOUTS = ("{}.parquet", "parquet/{}.parquet", "data/parquet/{}.parquet", "{}.csv", "data/{}.csv", "{}.xlsx")
_OUTCOME_TABLES = dict.fromkeys(GREEN_VIEW, "segmentation") | {"place": "places365"}
_OUTCOME_TABLES |= dict.fromkeys(PERCEPTION, "perception")
# Each table in hand costs about 150 MB.
_TABLES_AT_ONCE = min(4, os.cpu_count() or 1)


def find_tables(folder: Path) -> dict[str, Path]:
    paths = {name: [folder / layout.format(name) for layout in _LAYOUTS] for name in TABLES}
    return {name: found for name in TABLES if (found := next(filter(Path.is_file, paths[name]), None))}


class StreetscapesFolder:
    def __init__(self, path: Path, reading: Reading = AS_SAVED) -> None:
        self.path = path
        self._files = find_tables(path)
        # The published tables have fixed names.
        ranges = Reading(columns={}, ranges=reading.ranges)
        self._open = cache(lambda name: TableFile(self._files[name], reading=ranges))
        self._instances: RowFinder | None = None
        if absent := [name for name in _REQUIRED if name not in self._files]:
            raise UserError(f"{path} lacks the Global Streetscapes table {absent[0]} (.csv or .parquet).")

    def numeric_columns(self) -> list[str]:
        return list(VISTAS_CLASSES)

    def has(self, column: str) -> bool:
        return any(_OUTCOME_TABLES[name] in self._files for name in matching([column], _OUTCOME_TABLES))

    def is_numeric(self, column: str) -> bool:
        return self._outcome(column) != "place"

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        stored = {name: self._outcome(name) for name in outcomes}
        stored = {
            name: "green_view_index" if column in GREEN_VIEW else column for name, column in stored.items()
        }
        joined, order = self._join(set(stored.values()))
        columns = {name: name for name in (*SPELLINGS, "described")} | stored
        joined = pd.DataFrame({name: joined[column] for name, column in columns.items()}, copy=False)
        return reordered(joined, order)

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        if unknown := [name for name in names if name not in VISTAS_CLASSES]:
            raise UserError(f"{unknown[0]!r} is not one of the 65 columns of the `instances` table.")
        among = self._instances.rows_of(ids) if self._instances else None
        features = self._aligned("instances", names, IdIndex(ids), among)
        # There are no columns if none of the images has a row.
        return features.reindex(columns=names, fill_value=np.float32("nan")).set_axis(ids.index)

    def label_cells(self, outcome: str) -> Iterator[LabelCells]:
        column = self._outcome(outcome)
        file = self._open(_OUTCOME_TABLES[column])
        uuid, require = file.head.require("uuid"), file.head.require
        if column in GREEN_VIEW:
            value = file.head.find("green_view_index") or require("Vegetation")
            yield LabelCells(file, uuid, value, total=require("Total"))
        else:
            yield LabelCells(file, uuid, require(column))

    def snapshot(self, folder: Path, cities: Collection[str]) -> pd.Series:
        """Keep the columns in use, for `cities` (all, if empty). Returns the ids of the images.

        New values replace those of the same image, and nothing else in `folder` is dropped.
        """
        images, catalogue = self._images()
        if cities:
            images = images[images["city"].isin(select_cities(catalogue, cities)["label"])]
        index = IdIndex(images["image_id"])
        for name in self._files:
            schema = pa.schema(
                (column, pa.string() if column in ("uuid", *_TEXT) else pa.float64())
                for column in ("uuid", *TABLES[name])
            )
            path = folder / f"{name}.parquet"
            with atomic(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
                earlier = self._carry_over(name, index, path, writer) if path.exists() else pd.DataFrame()
                for positions, batch, rows in self._batches(name, TABLES[name], index):
                    if name == "simplemaps":
                        # A namesake that the snapshot leaves out must not change this city's label.
                        rows["city_ascii"] = images["city"].array.take(positions)
                    rows["uuid"] = batch.text(batch.require("uuid"))
                    if len(earlier):
                        rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))
                        rows = rows.fillna(earlier.reindex(rows["uuid"]).set_axis(rows.index))
                    writer.write(pa.Table.from_pandas(rows[schema.names], preserve_index=False).cast(schema))
        return images["image_id"]

    def _carry_over(self, table: str, index: IdIndex, held: Path, writer: pq.ParquetWriter) -> pd.DataFrame:
        """Write the held rows that this folder's table lacks. Returns, by id, those for which it has gaps."""
        # The last place is for the ids that `index` does not have.
        listed, has_gaps = np.zeros((2, len(index) + 1), dtype=bool)
        for positions, _, rows in self._batches(table, TABLES[table], index):
            listed[positions], has_gaps[positions] = True, rows.isna().any(axis=1)
        earlier = []
        for batch in pq.ParquetFile(held).iter_batches():
            positions = index.find(batch["uuid"].to_pandas())
            stored = pa.Table.from_batches([batch]).select(writer.schema.names).cast(writer.schema)
            writer.write(stored.filter(~listed[positions]))
            earlier.append(stored.filter(has_gaps[positions]).to_pandas())
        return pd.concat(earlier).drop_duplicates("uuid").set_index("uuid") if earlier else pd.DataFrame()

    def _outcome(self, column: str) -> str:
        if not self.has(column):
            offered = [name for name, table in _OUTCOME_TABLES.items() if table in self._files]
            raise UserError(f"{self.path} has no outcome {column!r}. It has: {', '.join(offered) or 'none'}.")
        return matching([column], _OUTCOME_TABLES)[0]

    def _join(self, outcomes: set[str]) -> tuple[pd.DataFrame, Positions]:
        """The images in their file's order, and the order of their ids."""
        wanted = {table: [name for name in TABLES[table] if name in outcomes] for table in TABLES}
        wanted["metadata_common_attributes"] = list(TABLES["metadata_common_attributes"])
        # Arrow parses, and NumPy sorts, without the interpreter's lock.
        with ThreadPoolExecutor(_TABLES_AT_ONCE) as pool:
            opening = pool.map(self._open, ["instances", *(name for name in wanted if wanted[name])])
            images = self._images()[0]
            order = pool.submit(id_order, images["image_id"])
            index = IdIndex(images["image_id"])
            list(opening)
            described = pool.submit(self._described, index)
            parts = [pool.submit(self._aligned, name, wanted[name], index) for name in wanted if wanted[name]]
        joined = pd.concat([images, *(part.result() for part in parts)], axis=1)
        return joined.assign(described=described.result()), order.result()

    def _images(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`image_id` and `city` of each image that has both, and the labelled cities."""
        file = self._open("simplemaps")
        uuid, found = file.head.require("uuid"), _find_columns(file.head, CITY_COLUMNS)
        places = []

        def parse(batch: Table) -> pd.DataFrame:
            rows = _parse(batch, found, CITY_COLUMNS)
            places.append(rows.drop_duplicates().astype("str"))
            return rows[["city_id"]].assign(image_id=batch.text(uuid)).dropna()

        rows = stack(map(parse, file.batches([uuid, *found.values()])))
        catalogue = label_cities(pd.concat(places).drop_duplicates())
        if (again := repeated_ids(rows["image_id"])).any():
            suspects = rows[rows["image_id"].isin(rows.loc[again, "image_id"])]
            moved = again[suspects.index] & ~suspects.duplicated()
            Table(file.path, rows[["image_id"]].set_axis([uuid], axis=1)).refuse(uuid, moved, DISAGREES)
            rows = rows[~again]
        if rows.empty:
            raise UserError(f"{file.path} has no row with both a uuid and a city_id.")
        ids = rows["city_id"]
        ids = ids.cat.set_categories(ids.cat.categories[np.flatnonzero(np.bincount(ids.cat.codes))])
        city = ids.cat.rename_categories(dict(catalogue[["city_id", "label"]].to_numpy()))
        city = city.cat.reorder_categories(city.cat.categories.sort_values())
        return rows[["image_id"]].assign(city=city).reset_index(drop=True), catalogue

    def _described(self, index: IdIndex) -> np.typing.NDArray[np.bool_]:
        described = np.zeros(len(index), dtype=bool)

        def listed() -> Iterator[pd.Series]:
            for positions, batch, _ in self._batches("instances", (), index):
                described[positions] = True
                yield batch.text(batch.require("uuid"))

        self._instances = RowFinder(listed())
        return described

    def _aligned(
        self, table: str, columns: Sequence[str], index: IdIndex, among: Positions | None = None
    ) -> pd.DataFrame:
        return align(self._batches(table, columns, index, among), "uuid", len(index))

    def _batches(
        self, table: str, columns: Sequence[str], index: IdIndex, among: Positions | None = None
    ) -> Iterator[Placed]:
        file = self._open(table)
        needed = TABLES[table] if table == "segmentation" else columns
        found = _find_columns(file.head, needed)
        uuid = file.head.require("uuid")
        for positions, batch in wanted_rows(file, uuid, list(found.values()), index, among):
            yield positions, batch, _parse(batch, found, columns)


def _find_columns(table: Table, columns: Sequence[str]) -> dict[str, str]:
    spellings = {name: SPELLINGS[name] if name in ("lat", "lon") else (name,) for name in columns}
    found = {
        name: table.find(*names) if name in _OPTIONAL else table.require(*names)
        for name, names in spellings.items()
    }
    return {name: column for name, column in found.items() if column}


def _parse(batch: Table, found: dict[str, str], columns: Sequence[str]) -> pd.DataFrame:
    if absent := [name for name in columns if name not in found]:
        batch = replace(batch, cells=batch.cells.assign(**dict.fromkeys(absent, np.nan)))
    read = {}
    for name in columns:
        column = found.get(name, name)
        if name in _TEXT:
            read[name] = batch.categories(column, _NO_VALUE.get(name, ("na", "null")))
        elif name in SPELLINGS or (name in ("Vegetation", "Total") and "Total" in found):
            read[name] = batch.numbers(column)
        else:
            read[name] = batch.float32(column) if name in VISTAS_CLASSES else batch.measures(column)
    if "lat" in read:
        check_positions(batch, found["lat"], found["lon"], read["lat"], read["lon"])
    if "green_view_index" in read:
        total = batch.numbers(found["Total"])
        given = "green_view_index" in found
        share = read["green_view_index"] if given else batch.numbers(found["Vegetation"]) / total
        # A failed segmentation has a total of zero or no index: it is missing, not bare of plants.
        read["green_view_index"] = share.where(total > 0)
    return pd.DataFrame(read, index=batch.cells.index, copy=False)


def label_cities(catalogue: pd.DataFrame) -> pd.DataFrame:
    """One row a `city_id`, with a `label` that adds the country, then the id, only where it must."""
    cities = catalogue.astype("str").dropna(subset="city_id").sort_values(list(catalogue.columns))
    cities = cities.drop_duplicates("city_id", ignore_index=True)
    cities["name"] = cities["city_ascii"].replace("", None).fillna(cities["city"]).fillna(cities["city_id"])
    cities["label"] = cities["name"]
    for detail in (cities["country"].fillna(cities["city_id"]), cities["city_id"]):
        cities["label"] = cities["label"].mask(
            cities["label"].duplicated(keep=False), cities["name"] + " (" + detail + ")"
        )
    return cities


def select_cities(cities: pd.DataFrame, wanted: Collection[str]) -> pd.DataFrame:
    """The labelled cities that the user means by a label, a name or a `city_id`."""
    spellings = cities[["label", "name", "city", "city_id"]].map(normal_name, na_action="ignore")
    chosen = []
    for name in wanted:
        matches = cities[(spellings == normal_name(name)).any(axis=1)]
        if matches.empty:
            close = difflib.get_close_matches(name, cities["label"].tolist(), n=3)
            raise UserError(
                f"There is no city {name!r}." + (f" Nearest: {', '.join(close)}." if close else "")
            )
        if len(matches) > 1:
            raise UserError(f"{name!r} could be {' or '.join(map(repr, matches['label']))}. Say which.")
        chosen.append(matches.index[0])
    return cities.loc[sorted(set(chosen))]


def fetch_streetscapes(folder: Path, cities: Collection[str], revision: str, perception: bool) -> None:
    request = {"source": GLOBAL_STREETSCAPES, "revision": revision, "cities": sorted(cities)}
    record = folder / "fetched.json"
    if record.exists() and read_json(record) != request:
        raise UserError(f"{folder} holds other cities or another revision. Choose another folder.")
    if not record.exists() and any(path.name != ".partial" for path in folder.glob("*")):
        raise UserError(f"{folder} is not empty. Choose another folder.")
    parts = folder / ".partial" / digest(revision)[:16]

    if not (folder / "simplemaps.parquet").exists():
        chosen = _images_of(_fetch_parts("simplemaps", revision, parts, lambda _: None), cities)
        write_json(record, request)
        write_parquet(folder / "simplemaps.parquet", chosen)
    wanted = pq.read_table(folder / "simplemaps.parquet", columns=["uuid"])["uuid"].combine_chunks()
    for name in TABLES:
        path = folder / f"{name}.parquet"
        if not path.exists() and (perception or name != "perception"):
            files = _fetch_parts(name, revision, parts, lambda ids: pc.is_in(ids.cast(wanted.type), wanted))
            with atomic(path) as draft, pq.ParquetWriter(draft, pq.read_schema(files[0])) as writer:
                for file in files:
                    writer.write_table(pq.read_table(file))
    shutil.rmtree(folder / ".partial", ignore_errors=True)


def _images_of(files: list[Path], cities: Collection[str]) -> pd.DataFrame:
    columns = list(CITY_COLUMNS)
    catalogue = pd.concat(pd.read_parquet(file, columns=columns).drop_duplicates() for file in files)
    labels = select_cities(label_cities(catalogue), cities).set_index("city_id")["label"]
    parts = (pd.read_parquet(file) for file in files)
    labelled = (part.assign(city_ascii=part["city_id"].astype("str").map(labels)) for part in parts)
    return pd.concat(part.dropna(subset="city_ascii") for part in labelled)


def _fetch_parts(
    table: str, revision: str, folder: Path, keep: Callable[[pa.ChunkedArray], pa.ChunkedArray | None]
) -> list[Path]:
    """One local file a row group, with the rows whose `uuid` passes `keep` (None keeps all)."""
    with _open_remote(table, revision) as remote:
        columns = [name for name in TABLES[table] if name in remote.schema_arrow.names]
        schema = pa.schema([remote.schema_arrow.field(name) for name in ("uuid", *columns)])
        files = [folder / table / f"{group}.parquet" for group in range(remote.num_row_groups)]
        for group, file in enumerate(track(files, table, len(files))):
            if file.exists():
                continue
            ids = remote.read_row_group(group, ["uuid"])["uuid"]
            mask = keep(ids)
            part = schema.empty_table()
            if mask is None or pc.any(mask).as_py():
                part = pa.table([ids, *remote.read_row_group(group, columns).select(columns).columns], schema)
                part = part if mask is None else part.filter(mask)
            with atomic(file) as draft:
                pq.write_table(part, draft)
    return files


@contextmanager
def _open_remote(table: str, revision: str) -> Iterator[pq.ParquetFile]:
    # Slow to import, and only a fetch needs them.
    import aiohttp
    import fsspec

    url = hub_url(REPOSITORY, revision, f"data/parquet/{table}.parquet")
    try:
        web = fsspec.filesystem("http", client_kwargs={"trust_env": True})
        with web.open(url, cache_type="none") as stream:
            yield pq.ParquetFile(stream, pre_buffer=True)
    except (OSError, ValueError, aiohttp.ClientError) as error:
        cause = error.__cause__ or error
        raise UserError(f"Could not read {url}: {cause}. Run the command again to resume.") from error
