"""Fetch a few cities from the published Global Streetscapes tables.

Each table is one Parquet file for all cities. Range requests read only the columns in use, of the row
groups that hold a wanted image, and each finished row group is kept so that a broken run can resume.
"""

import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streetshift.errors import UserError
from streetshift.runtime.files import atomic, read_json, write_json, write_parquet
from streetshift.runtime.hashing import digest
from streetshift.runtime.progress import track
from streetshift.sources.city_names import label_cities, select_cities
from streetshift.sources.credits import GLOBAL_STREETSCAPES
from streetshift.sources.download import hub_url
from streetshift.sources.streetscapes import CITY_COLUMNS, TABLES

REPOSITORY = "NUS-UAL/global-streetscapes"
REVISION = "7bd2e7697a3cb5f74ff05bd718babdb927f8b60d"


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
    with _open_remote(hub_url(REPOSITORY, revision, f"data/parquet/{table}.parquet")) as remote:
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
def _open_remote(url: str) -> Iterator[pq.ParquetFile]:
    try:
        web = fsspec.filesystem("http", client_kwargs={"trust_env": True})
        with web.open(url, cache_type="none") as stream:
            yield pq.ParquetFile(stream, pre_buffer=True)
    except (OSError, ValueError, aiohttp.ClientError) as error:
        cause = error.__cause__ or error
        raise UserError(f"Could not read {url}: {cause}. Run the command again to resume.") from error
