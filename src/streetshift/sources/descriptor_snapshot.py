"""Adding descriptors to a project's copy of them, so that nothing that it holds is lost."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.sources.descriptors import Descriptors, feature_batches, open_descriptors
from streetshift.sources.identity import describe_renamed, stored_ids
from streetshift.sources.ids import IdIndex
from streetshift.sources.intake import Intake, Receipt, Tally, as_held, column_names, describe_rescaled
from streetshift.sources.plain import PlainTables
from streetshift.sources.plain_snapshot import Values, add_table, filled, take_rows
from streetshift.sources.ranges import Scale, outcome_range, rescaled
from streetshift.sources.streetscapes import StreetscapesFolder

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
            name: outcome_range(before[name], new.files[0].head.read_with(usage.reading).range_of(name))
            for name in usage.measured
            if name in before
        }
        scales = {name: scales[name] for name in intake.to_rescale(rows, before, scales, new.path)}
        notes += [describe_rescaled(name, scale) for name, scale in scales.items()]

    classes = usage.labels.keys() - usage.measured
    measures = [*usage.measured, *usage.features, *intake.reading.ranges]
    tables = [Values(file, new.standard[file], classes, measures) for file in new.files]
    earlier = pd.DataFrame()
    if intake.replace:
        _empty(folder)
    elif tally.updated and isinstance(held, PlainTables):
        old = [Values(file, held.standard[file], classes) for file in held.files]
        earlier = take_rows(old, ids, tables, folder, usage.reading)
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
        add_table(table, name, None if as_it_is else change, folder, usage.reading)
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
