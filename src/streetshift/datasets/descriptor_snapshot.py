"""Adding descriptors to a project's copy of them, so that nothing that it holds is lost.

A table is copied as it is if it can be. One that loses rows to a newer table, or needs other names, ids or
values, is written anew as Parquet, a batch at a time.
"""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from streetshift.datasets.descriptors import Descriptors, PlainTables, feature_batches, open_descriptors
from streetshift.datasets.streetscapes import TABLES, StreetscapesFolder
from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.settings.columns import Reading
from streetshift.tables.ids import IdIndex
from streetshift.tables.intake import (
    Intake,
    Receipt,
    Tally,
    as_held,
    column_names,
    describe_renamed,
    describe_rescaled,
    stored_ids,
)
from streetshift.tables.locations import parse_locations
from streetshift.tables.names import free_name, matching
from streetshift.tables.points import GIS_SUFFIXES
from streetshift.tables.ranges import Scale, outcome_range, range_of, rescaled
from streetshift.tables.roles import SPELLINGS, describes_the_record
from streetshift.tables.table import MISSING_CLASS, TABLE_SUFFIXES, Table, TableFile

_ROWS_TO_SHOW_A_UNIT = 2000
_VALUES_TO_SHOW_A_SHARE = 20


@dataclass(frozen=True)
class Usage:
    """What a project reads of its descriptors."""

    reading: Reading
    features: Sequence[str]
    # Whether each holds numbers.
    labels: Mapping[str, bool]

    @property
    def measured(self) -> list[str]:
        return [name for name, numeric in self.labels.items() if numeric]

    def open_new(self, data: Path, intake: Intake) -> Descriptors:
        return open_descriptors(data, intake.reading_beside(self.reading, column_names(data), self.measured))

    def rows(self, source: Descriptors) -> pd.DataFrame:
        return source.rows({name: numeric for name, numeric in self.labels.items() if source.has(name)})


def add_descriptors(
    new: Descriptors, folder: Path, usage: Usage, intake: Intake, cities: Collection[str] = ()
) -> Receipt:
    """Of Global Streetscapes, only `cities` are copied if any are given."""
    held = open_descriptors(folder, as_held(usage.reading)) if any(folder.glob("*")) else None
    if held and type(held) is not type(new) and not intake.replace:
        raise UserError("Plain tables and Global Streetscapes tables cannot share a project.")
    if isinstance(new, PlainTables):
        return _add_plain(new, held, folder, usage, intake)
    assert isinstance(new, StreetscapesFolder)
    if intake.scale or intake.reading.columns:
        raise UserError("--columns and --scale are for plain tables: Global Streetscapes has its own.")
    before = held.rows({})["image_id"] if held else pd.Series(dtype="str")
    if intake.replace:
        _empty(folder)
    return Receipt({"Images": _tally(before, new.snapshot(folder, cities), intake)})


class _Values:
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


def _add_plain(
    new: PlainTables, held: Descriptors | None, folder: Path, usage: Usage, intake: Intake
) -> Receipt:
    rows = usage.rows(new)
    before = usage.rows(held) if held else rows.head(0)
    ids = stored_ids(before.head(0) if intake.replace else before, rows, new.path)
    tally = _tally(before["image_id"], ids, intake)
    notes = describe_renamed(rows["image_id"], ids)

    # A newer version of rows need not repeat their features.
    features = [name for name in usage.features if tally.added or intake.replace or new.has(name)]
    scales: dict[str, Scale] = {}
    if held:
        for _ in feature_batches(new, rows["image_id"], features):
            pass
        if not intake.replace and (shared := list(filter(held.has, features))):
            _check_units(_sample(held, before, shared), _sample(new, rows, shared), new.path)
        scales = {
            name: outcome_range(before[name], range_of(usage.reading, name))
            for name in usage.measured
            if name in before
        }
        scales = {name: scales[name] for name in intake.to_rescale(rows, before, scales, new.path)}
        notes += [describe_rescaled(name, scale) for name, scale in scales.items()]

    classes = usage.labels.keys() - usage.measured
    measures = [*usage.measured, *usage.features, *intake.reading.ranges]
    tables = [_Values(file, new.standard[file], classes, measures) for file in new.files]
    earlier = pd.DataFrame()
    if intake.replace:
        _empty(folder)
    elif tally.updated and isinstance(held, PlainTables):
        old = [_Values(file, held.standard[file], classes) for file in held.files]
        earlier = _take_rows(old, ids, tables, folder, usage.reading)
    given = IdIndex(rows["image_id"])

    def change(batch: pd.DataFrame) -> pd.DataFrame:
        batch["image_id"] = ids.array.take(given.find(batch["image_id"]))
        for name in scales.keys() & set(batch) if intake.scale else ():
            batch[name] = rescaled(batch[name], intake.scale or scales[name], scales[name])
        return filled(batch, earlier.reindex(batch["image_id"]).set_axis(batch.index))

    own_names = {name: own for name, own in usage.reading.columns.items() if own}
    for table in tables:
        reads_alike = table.file.head.reading.columns == own_names and not intake.reading.ranges
        as_it_is = reads_alike and earlier.empty and not scales and ids.equals(rows["image_id"])
        name = table.file.path.relative_to(new.path if new.path.is_dir() else new.path.parent)
        _add_table(table, name, None if as_it_is else change, folder, usage.reading)
    absent = [name for name in usage.labels if name in before and name not in rows]
    if absent and tally.added:
        notes.append(f"{new.path} has no {', '.join(absent)}: new images are unlabelled there.")
    return Receipt({"Images": tally}, notes)


def _tally(held: pd.Series, new: pd.Series, intake: Intake) -> Tally:
    shared = int((IdIndex(held).find(new) >= 0).sum()) if len(held) else 0
    return Tally.of(held=len(held), new=len(new), shared=shared, replace=intake.replace)


def _sample(source: Descriptors, rows: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
    return source.features(rows["image_id"][:: len(rows) // _ROWS_TO_SHOW_A_UNIT + 1], features)


def _check_units(held: pd.DataFrame, new: pd.DataFrame, origin: Path) -> None:
    """One feature may differ a hundredfold between cities, but not most of them, and no share passes 1."""
    for name in held.columns[held.nunique() >= _VALUES_TO_SHOW_A_SHARE]:
        if (
            held[name].between(0, 1).sum() == held[name].count()
            and held[name].max() > 0.5
            and new[name].median() > 2
        ):
            raise UserError(
                f"{origin}: {name!r} is a share in the project, but its values here run past 1, to "
                f"{new[name].max():g}. Give both in one unit."
            )
    for shares, others, problem in ((held, new, "run past 1"), (new, held, "stay below 1")):
        are_shares = (shares.min() >= 0) & (shares.max() <= 1) & (shares % 1 > 0).any()
        are_larger = others.max() > 2
        fractions = (shares % 1 > 0).any() & (others.max() > 0)
        if (odd := are_shares & are_larger).sum() > fractions.sum() / 2:
            name = odd.idxmax()
            raise UserError(
                f"{origin}: most features {problem}, unlike the project's: {name} reaches "
                f"{new[name].max():g}, and there {held[name].max():g}. Give both in one unit."
            )


def _empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()


def _take_rows(
    held: list[_Values], ids: pd.Series, new: list[_Values], folder: Path, reading: Reading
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


def _add_table(
    table: _Values,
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


def _complete_columns(tables: list[_Values]) -> list[str]:
    """Those with a value in every row of every table."""
    complete = tables[0].columns
    for rows in chain.from_iterable(table.frames() for table in tables):
        complete = matching(complete, rows.columns[rows.notna().all()])
    return complete


def _free_path(folder: Path, name: Path, suffix: str) -> Path:
    """Not a hidden name, nor one that would make the folder pass for Global Streetscapes."""
    folder, stem = folder / name.parent, name.stem.lstrip(".~$") or "table"
    stem = free_name(stem, lambda stem: stem in TABLES or (folder / f"{stem}{suffix}").exists())
    return folder / f"{stem}{suffix}"


def _write(path: Path, frames: Iterable[pd.DataFrame], reading: Reading) -> None:
    names = {name: own for name, own in reading.columns.items() if own}
    tables = (pa.Table.from_pandas(rows.rename(columns=names), preserve_index=False) for rows in frames)
    first = next(tables)
    options = {"compression": "zstd", "write_page_checksum": True}
    with atomic(path) as draft, pq.ParquetWriter(draft, first.schema, **options) as writer:
        for table in chain([first], tables):
            writer.write(table.cast(first.schema))
