"""Adding plain tables to a project's folder of them.

A table is copied as it is if it can be. One that loses rows to a newer table, or needs other names, ids or
values, is written anew as Parquet, a batch at a time.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.settings.columns import Reading
from streetshift.sources.ids import IdIndex
from streetshift.sources.locations import parse_locations
from streetshift.sources.names import matching
from streetshift.sources.points import GIS_SUFFIXES
from streetshift.sources.roles import SPELLINGS, describes_the_record
from streetshift.sources.streetscapes import TABLES
from streetshift.sources.tables import MISSING_CLASS, TABLE_SUFFIXES, Table, TableFile


class Values:
    """A table's cells as numbers and text that read alike in any file, under the project's names."""

    def __init__(
        self,
        file: TableFile,
        standard: Mapping[str, str],
        classes: Collection[str],
        measures: Collection[str] = (),
    ) -> None:
        self.file, self._standard = file, dict(standard)
        asked = [*classes, *measures, *file.head.reading.columns]
        names = {own: name for name in asked if name not in SPELLINGS and (own := file.head.find(name))}
        self._classes = {own for own, name in names.items() if name in classes}
        self._measures = {own for own, name in names.items() if name in measures} - self._classes
        taken = [*standard, *names.values()]
        self._names = {
            own: names.get(own) or (f"{own} as given" if matching([own], taken) else own)
            for own in file.head.columns
            if own not in standard.values()
        }
        self.columns = [*standard, *self._names.values()]

    def frames(self, columns: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        """The standard columns, and the others or those of them in `columns`."""
        wanted = [own for own, name in self._names.items() if columns is None or name in columns]
        for batch in self.file.batches([*self._standard.values(), *wanted]):
            rows = parse_locations(batch, self._standard)[list(self._standard)]
            rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))
            others = {self._names[own]: self._read(batch, own) for own in wanted}
            yield pd.concat([rows, pd.DataFrame(others, index=rows.index)], axis=1)

    def _read(self, batch: Table, column: str) -> pd.Series:
        if column in self._measures:
            return batch.measures(column)
        if column in self._classes:
            return batch.labels(column, MISSING_CLASS)
        return batch.numbers(column) if column in self._other_numbers else batch.text(column)

    @cached_property
    def _other_numbers(self) -> set[str]:
        unused = sorted(self._names.keys() - self._measures - self._classes)
        numeric = self.file.numeric(unused)
        for batch in self.file.batches(numeric) if numeric else ():
            numeric = [own for own in numeric if is_number_column(batch, own)]
        return set(numeric)


def is_number_column(table: Table, column: str) -> bool:
    """A column that is not in use may have typos, and an id too many digits: both are best kept as text."""
    if describes_the_record(column) and not table.text(column).str.contains("[.,]").any():
        return False
    try:
        table.numbers(column)
    except UserError:
        return False
    return True


def take_rows(
    held: list[Values], ids: pd.Series, new: list[Values], folder: Path, reading: Reading
) -> pd.DataFrame:
    """Remove the rows with these `ids` from the held tables. Returns, by id, what `new` may lack of them."""
    index, complete, earlier = IdIndex(ids), None, []
    for table in held:
        replaced = pd.concat(pd.Series(index.find(rows["image_id"]) >= 0) for rows in table.frames(()))
        if not replaced.any():
            continue
        complete = complete or _complete_columns(new)
        wanted = [name for name in table.columns if not matching([name], complete)]
        for rows in table.frames(wanted) if wanted else ():
            earlier.append(rows.set_index("image_id").loc[index.find(rows["image_id"]) >= 0, wanted])
        if not replaced.all():
            kept = (rows[index.find(rows["image_id"]) < 0] for rows in table.frames())
            _write(_free_path(folder, table.file.path.relative_to(folder), ".parquet"), kept, reading)
        table.file.path.unlink()
    return pd.concat(earlier).dropna(how="all").dropna(axis=1, how="all") if earlier else pd.DataFrame()


def add_table(
    table: Values,
    name: Path,
    change: Callable[[pd.DataFrame], pd.DataFrame] | None,
    folder: Path,
    reading: Reading,
) -> None:
    """With no `change` to make to its rows, the file is copied."""
    suffix = name.suffix if name.suffix.lower() in TABLE_SUFFIXES else f"{name.suffix}.csv"
    # A folder of tables is not searched for these.
    if change or name.suffix.lower() in (*GIS_SUFFIXES, ".json"):
        frames = map(change, table.frames()) if change else table.frames()
        _write(_free_path(folder, name, ".parquet"), frames, reading)
        return
    with atomic(_free_path(folder, name, suffix)) as draft:
        shutil.copyfile(table.file.path, draft)


def filled(rows: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """`rows` with their gaps, and the columns that they lack, from the same rows of `earlier`."""
    columns = {}
    for name in earlier:
        own, old = next(iter(matching([str(name)], rows)), str(name)), earlier[name]
        if own not in rows:
            columns[own] = old.astype("str") if old.dtype == object else old
        elif rows[own].dtype == old.dtype or rows[own].dtype.kind == old.dtype.kind == "f":
            columns[own] = rows[own].fillna(old)
        else:
            columns[own] = rows[own].astype("str").fillna(old.astype("str"))
    return rows.assign(**columns)


def _complete_columns(tables: list[Values]) -> list[str]:
    """Those with a value in every row of every table."""
    complete = tables[0].columns
    for rows in chain.from_iterable(table.frames() for table in tables):
        complete = matching(complete, rows.columns[rows.notna().all()])
    return complete


def _free_path(folder: Path, name: Path, suffix: str) -> Path:
    """Not a hidden name, nor one that would make the folder pass for Global Streetscapes."""
    stem = name.stem.lstrip(".~$") or "table"
    stems = chain([] if stem in TABLES else [stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for stem in stems if not (path := folder / name.with_name(stem + suffix)).exists())


def _write(path: Path, frames: Iterable[pd.DataFrame], reading: Reading) -> None:
    names = {name: own for name, own in reading.columns.items() if own}
    tables = (pa.Table.from_pandas(rows.rename(columns=names), preserve_index=False) for rows in frames)
    first = next(tables)
    options = {"compression": "zstd", "write_page_checksum": True}
    with atomic(path) as draft, pq.ParquetWriter(draft, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write(table.cast(first.schema))
