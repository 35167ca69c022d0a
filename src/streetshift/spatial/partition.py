"""Spatial hold-out: contiguous columns, then exclusions, then caps (protocol section 3)."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.spatial.sphere import Floats, local_metres, unit_vectors, within_distance

Side = Literal["east", "west", "north", "south"]

FIT = "fit"
HELD_OUT = "held_out"
NO_POSITION = "no_position"
ONE_COLUMN = "city_in_one_column"
IN_BUFFER = "within_buffer"
# A row is excluded if it shares a value of one of these optional columns with a held-out row.
SHARED = {"sequence_id": "shares_held_out_sequence", "sha256": "identical_to_held_out_image"}
OUTCOMES = [FIT, HELD_OUT, NO_POSITION, ONE_COLUMN, IN_BUFFER, *SHARED.values()]

_IDS_AT_ONCE = 10_000


def split_spatially(
    rows: pd.DataFrame, side: Side, share: float, buffer_m: float, column_m: float = 1000
) -> pd.Series:
    """FIT, HELD_OUT or the reason for exclusion, for rows with `city`, `lat` and `lon`.

    Exclusions are judged against the held-out rows of every city, so they reach across borders.
    """
    points = unit_vectors(rows["lat"], rows["lon"])
    located = np.isfinite(points[:, 0])
    codes = np.full(len(rows), OUTCOMES.index(NO_POSITION), dtype=np.int8)
    for members in rows.groupby("city", observed=True).indices.values():
        members = members[located[members]]
        if len(members):
            held = _held_out_run(points[members], side, share, column_m)
            split = np.where(held, OUTCOMES.index(HELD_OUT), OUTCOMES.index(FIT))
            codes[members] = split if held.any() else OUTCOMES.index(ONE_COLUMN)

    held_out = codes == OUTCOMES.index(HELD_OUT)
    for column, reason in SHARED.items():
        if column in rows:
            groups, distinct = pd.factorize(rows[column])
            is_held = np.zeros(len(distinct) + 1, dtype=bool)
            is_held[groups[held_out]] = True
            shared = (groups >= 0) & is_held[groups]
            codes[shared & (codes == OUTCOMES.index(FIT))] = OUTCOMES.index(reason)
    fit = np.flatnonzero(codes == OUTCOMES.index(FIT))
    codes[fit[within_distance(points[fit], points[held_out], buffer_m)]] = OUTCOMES.index(IN_BUFFER)
    return pd.Series(pd.Categorical.from_codes(codes, OUTCOMES), index=rows.index)


def _held_out_run(points: Floats, side: Side, share: float, column_m: float) -> NDArray[np.bool_]:
    """The run of columns from one side nearest to `share` of the rows; none if there is one column."""
    east, north = local_metres(points)
    along = east if side in ("east", "west") else north
    # Opposite sides share one grid, which starts at the city's western or southern edge.
    column = np.floor((along - along.min()) / column_m)
    _, depth, counts = np.unique(
        -column if side in ("east", "north") else column, return_inverse=True, return_counts=True
    )
    if len(counts) < 2:
        return np.zeros(len(points), dtype=bool)
    shares = np.cumsum(counts)[:-1] / len(points)
    return np.asarray(depth <= np.argmin(np.abs(shares - share)))


def sampling_keys(ids: pd.Series, seed: int) -> NDArray[np.uint64]:
    """A random order that depends on the id and seed alone, never on row order or on other rows."""
    key = f"{seed % 2**64:016x}"
    keys = np.empty(len(ids), dtype=np.uint64)
    # pandas hashes Python strings, which take three times the memory.
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids.iloc[start : start + _IDS_AT_ONCE].to_numpy(dtype=object)
        keys[start : start + len(some)] = pd.util.hash_array(some, hash_key=key, categorize=False)
    return keys


def within_cap(keys: NDArray[np.uint64], groups: pd.DataFrame, caps: pd.Series | int) -> NDArray[np.bool_]:
    """Keep, in each group of equal rows of `groups`, the rows with the lowest sampling keys."""
    order = np.argsort(keys)
    # Equal keys are rare, and the sort that keeps their order takes several times as long.
    if not np.diff(keys[order]).all():
        order = np.argsort(keys, kind="stable")
    rank = np.empty(len(keys), dtype=np.int64)
    rank[order] = groups.iloc[order].groupby(list(groups.columns), observed=True, dropna=False).cumcount()
    return np.asarray(rank < np.asarray(caps))
