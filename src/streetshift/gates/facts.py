"""Facts that every study's gate checks, recomputed from prepared rows without the partitioner's code."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetshift.spatial.sphere import EARTH_RADIUS_M, Floats
from streetshift.tables.batches import LabelCells, wanted_rows
from streetshift.tables.ids import IdIndex, repeated_ids
from streetshift.tables.names import matching
from streetshift.tables.roles import GREEN_VIEW
from streetshift.tables.table import MISSING_CLASS, Table

Flags = NDArray[np.bool_]


def partition_counts(rows: pd.DataFrame, limits: pd.DataFrame, label: str = "") -> pd.DataFrame:
    """Rows by city and partition, beside their limits.

    `limits` has one row for each pair that should exist: `city`, `partition`, `minimum`, and optionally
    `cap` and `exact`, which may be missing. The city "*" stands for a partition's total.
    """
    keys = ["city", "partition"]
    rows = rows[keys].astype("str").fillna("(none)")
    totals = rows[rows["partition"].isin(limits.loc[limits["city"] == "*", "partition"])].assign(city="*")
    counts = pd.concat([rows, totals]).value_counts().rename("rows").reset_index()
    limits = limits.reindex(columns=[*keys, "minimum", "cap", "exact"])
    facts = counts.merge(limits.astype(dict.fromkeys(keys, "str")), how="outer", on=keys)
    found = facts["rows"].fillna(0).astype(int)
    return pd.DataFrame(
        {
            "subject": label + facts["city"].replace("*", "all cities") + ", " + facts["partition"],
            "rows": found,
            "planned": facts["minimum"].notna(),
            "minimum": facts["minimum"].fillna(0).astype(int),
            "cap": facts["cap"].fillna(found).astype(int),
            "exact": facts["exact"].fillna(found).astype(int),
        }
    )


def missing_targets(used: pd.Series, recorded_missing: pd.Series, subject: str) -> pd.DataFrame:
    """Compare one target, as it will be trained and scored on, with what its source recorded as missing.

    Both are indexed by image id. `recorded_missing` is boolean and may cover more rows.
    """
    recorded = recorded_missing.astype("boolean")
    if not recorded.index.equals(used.index):
        recorded = recorded[~recorded.index.duplicated()].reindex(used.index)
    missing_at_source = recorded.fillna(False).to_numpy(dtype=bool)
    filled = missing_at_source & used.notna().to_numpy()
    suspects = used.index[filled | (used.isna().to_numpy() & ~missing_at_source) | recorded.isna().to_numpy()]
    examples = f", rows {', '.join(map(str, suspects[:3]))}" if len(suspects) else ""
    fact = {
        "subject": subject + examples,
        "filled_in": int(filled.sum()),
        "labelled": int(used.notna().sum()),
        "labelled_at_source": int((~recorded).sum()),
        "distinct_values": int(used.nunique()),
    }
    return pd.DataFrame([fact])


def split_leakage(
    rows: pd.DataFrame, separated: Mapping[str, Collection[str]], buffer_m: float, label: str = ""
) -> pd.DataFrame:
    """One fact a row. `separated` maps a partition to those that it must be kept apart from.

    `sequence_id`, `sha256` and positions are checked where rows have them.
    """
    rows = rows.reset_index(drop=True)
    ids = rows["image_id"]
    facts = pd.DataFrame(
        {
            "subject": label + ids.astype("str") + " in " + rows["partition"].astype("str"),
            "repeated_id": ids.isin(ids[repeated_ids(ids)]),
            "shared_sequence": False,
            "identical_image": False,
            "metres_inside_buffer": 0.0,
        }
    )
    shared = {"sequence_id": "shared_sequence", "sha256": "identical_image"}
    groups = {fact: pd.factorize(rows[column])[0] for column, fact in shared.items() if column in rows}
    lat, lon = np.radians(rows.reindex(columns=["lat", "lon"]).to_numpy(dtype=float)).T
    metres = EARTH_RADIUS_M * np.column_stack(
        [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    )
    located = np.isfinite(lat + lon)
    for partition, others in separated.items():
        own, other = (rows["partition"].isin(names).to_numpy() for names in ([partition], others))
        for fact, group in groups.items():
            facts[fact] |= own & (group >= 0) & np.isin(group, group[other])
        inside = _metres_inside(metres[own & located], metres[other & located], buffer_m)
        facts.loc[own & located, "metres_inside_buffer"] = inside
    return facts


def _metres_inside(near: Floats, far: Floats, buffer_m: float) -> Floats:
    # A straight line is shorter than the way over the ground, so this bound misses nothing.
    chords, _ = KDTree(far, balanced_tree=False).query(near, distance_upper_bound=buffer_m + 1, workers=-1)
    arcs = 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(chords / (2 * EARTH_RADIUS_M), 1))
    # Half a millimetre more, so that a shared location breaks even a buffer of zero.
    return np.asarray(np.maximum(buffer_m + 5e-4 - arcs, 0))


def has_numbers(stored: Sequence[LabelCells], index: IdIndex) -> Flags:
    """Whether every one of these columns, all of one file, holds a number for each image."""
    found = np.zeros(len(index), dtype=bool)
    values, totals = [cells.value for cells in stored], [cells.total for cells in stored if cells.total]
    for positions, batch in wanted_rows(stored[0].file, stored[0].image_id, [*values, *totals], index):
        written = [_is_written(batch.cells[name]) for name in values]
        written += [_is_possible(batch, cells.value) for cells in stored if _holds_the_outcome(cells)]
        found[positions] = np.all([*written, *(_is_positive(batch.cells[name]) for name in totals)], axis=0)
    return found


def has_class(stored: LabelCells, index: IdIndex, among: Collection[str] | None) -> Flags:
    """Whether each image has a class, and one of those in `among` if they are given."""
    found = np.zeros(len(index), dtype=bool)
    for positions, batch in wanted_rows(stored.file, stored.image_id, [stored.value], index):
        found[positions] = _is_named(batch, stored.value, among)
    return found


def _is_written(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iufb":
        return cells.notna()
    return cells.astype("str").str.contains(r"(?i)\d|true|false")


def _holds_the_outcome(cells: LabelCells) -> bool:
    """A count of pixels is not yet the share that a range is declared for."""
    return not cells.total or bool(matching([cells.value], GREEN_VIEW))


def _is_possible(batch: Table, column: str) -> Flags:
    low, high = batch.range_of(column)
    if (low, high) == (None, None):
        return np.ones(len(batch.cells), dtype=bool)
    inside = batch.numbers(column).between(-np.inf if low is None else low, np.inf if high is None else high)
    return np.asarray(inside)


def _is_positive(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "iufb":
        return cells.astype(float) > 0
    return cells.astype("str").str.match(r"[\s+0.,]*[1-9]")


def _is_named(batch: Table, column: str, among: Collection[str] | None) -> pd.Series:
    names = batch.categories(column)
    real = [name for name in names.cat.categories if name.lower() not in MISSING_CLASS]
    return names.isin(real if among is None else set(real) & set(among))
