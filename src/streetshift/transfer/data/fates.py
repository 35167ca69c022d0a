"""Each city's role and each row's fate in one spatial setting."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.settings.transfer import PARTITIONS, PRIMARY, Cities, Partition
from streetshift.spatial.partition import (
    FIT,
    HELD_OUT,
    ONE_COLUMN,
    OUTCOMES,
    SHARED,
    split_spatially,
    within_cap,
)
from streetshift.tables.names import matching
from streetshift.transfer.data.dataset import City

EXCLUDED = "excluded"
ROLE_PARTITIONS = {"source": PARTITIONS[:2], "target": PARTITIONS[2:]}
_REASONS = [*OUTCOMES, "city_not_used", "no_descriptors", "over_cap"]
# Unlabelled rows are of use only in a target's pool.
_LABELLED = {FIT: "labelled_fit", HELD_OUT: "labelled_held_out"}


def split_rows(rows: pd.DataFrame, partition: Partition, setting: str) -> pd.Series:
    """Images without descriptors take no part: they would move the boundary and yield nothing."""
    hold_out = partition.settings[setting]
    described = rows.filter(["city", "lat", "lon", *SHARED])[rows["described"]]
    split = split_spatially(
        described, hold_out.side, partition.held_out_share, hold_out.buffer_m, partition.column_m
    )
    return split.cat.set_categories(_REASONS).reindex(rows.index, fill_value="no_descriptors")


def choose_roles(
    rows: pd.DataFrame, split: pd.Series, partition: Partition, wanted: Cities
) -> dict[str, City]:
    """The primary setting's roles. By default the best-covered cities that can be split are the sources."""
    counts = _count(rows, split)
    sources, targets = (_named(key, getattr(wanted, key), counts.index) for key in ("source", "target"))
    if both := set(sources) & set(targets):
        raise UserError(f"params.yaml: transfer.cities lists {min(both)!r} as both source and target.")
    if not sources:
        able = [
            c for c in counts.index if c not in targets and not _obstacle(counts.loc[c], "source", partition)
        ]
        sources = able[: wanted.source_count]
        rest = (counts.loc[city] for city in counts.index if city not in sources)
        if not targets and len(sources) > 1 and all(_obstacle(row, "target", partition) for row in rest):
            sources.pop()
    targets = targets or [city for city in counts.index if city not in sources]
    return _judge(
        counts, dict.fromkeys(sources, "source") | dict.fromkeys(targets, "target"), partition, PRIMARY
    )


def carry_roles(
    rows: pd.DataFrame, split: pd.Series, partition: Partition, setting: str, primary: dict[str, City]
) -> dict[str, City]:
    """A further setting keeps the primary roles; a new hold-out area may leave a city too small."""
    if partition.keeps_primary_ids(setting):
        return primary
    roles = {name: city.role for name, city in primary.items() if city.role in ROLE_PARTITIONS}
    judged = _judge(_count(rows, split), roles, partition, setting)
    return {name: judged[name] if name in roles else city for name, city in primary.items()}


def assign_fates(
    rows: pd.DataFrame,
    split: pd.Series,
    cities: dict[str, City],
    partition: Partition,
    keys: NDArray[np.uint64],
) -> pd.DataFrame:
    """`fate` is a partition or "excluded"; `reason` says why. Caps come last."""
    fate = pd.Series(pd.Categorical([EXCLUDED], [*PARTITIONS, EXCLUDED]).repeat(len(rows)), index=rows.index)
    reason = split.mask(split.isin([FIT, HELD_OUT]), "city_not_used")
    for role, names in ROLE_PARTITIONS.items():
        has_role = rows["city"].isin([name for name, city in cities.items() if city.role == role])
        for side, name in zip((FIT, HELD_OUT), names, strict=True):
            members = np.flatnonzero(has_role & (split == side))
            kept = within_cap(keys[members], rows[["city"]].iloc[members], getattr(partition.caps, name))
            fate.iloc[members[kept]] = name
            reason.iloc[members] = "over_cap"
            reason.iloc[members[kept]] = side
    return pd.DataFrame({"fate": fate, "reason": reason})


def _count(rows: pd.DataFrame, split: pd.Series) -> pd.DataFrame:
    """Rows by city and outcome of the split, and each side's labelled rows. Most labelled first."""
    counts = split.groupby([rows["city"], split], observed=False).size().unstack()
    counts.index, counts.columns = counts.index.astype("str"), counts.columns.astype("str")
    for side, name in _LABELLED.items():
        counts[name] = (
            (rows["labelled"] & (split == side)).groupby(rows["city"], observed=False).sum().to_numpy()
        )
    labelled = (rows["labelled"] & rows["described"]).groupby(rows["city"], observed=False).sum()
    coverage = pd.Series(labelled.to_numpy(), index=counts.index).sort_index()
    return counts.loc[coverage.sort_values(ascending=False, kind="stable").index]


def _named(key: str, names: Sequence[str], cities: Sequence[str]) -> list[str]:
    if absent := [name for name in names if not matching([name], cities)]:
        raise UserError(f"params.yaml: transfer.cities.{key} names {absent[0]!r}, which is not in the data.")
    return matching(names, cities)


def _obstacle(counts: pd.Series, role: str, partition: Partition) -> str:
    if counts[ONE_COLUMN]:
        return f"all of its rows lie in one {partition.column_m:g} m column"
    for side, name in zip((FIT, HELD_OUT), ROLE_PARTITIONS[role], strict=True):
        usable = counts[side if name == "target_adapt" else _LABELLED[side]]
        if usable < (minimum := getattr(partition.minimums, name)):
            lost = counts.drop([*_LABELLED, *_LABELLED.values()])
            causes = ", ".join(f"{count} {cause}" for cause, count in lost[lost > 0].items())
            labelled = " with a label" if usable < counts[side] else ""
            shortfall = f"too small: {usable} {name} rows{labelled}, and the minimum is {minimum}"
            return shortfall + (f" (excluded: {causes})" if causes else "")
    return ""


def _judge(
    counts: pd.DataFrame, roles: dict[str, str], partition: Partition, setting: str
) -> dict[str, City]:
    cities = {}
    for name, row in counts.iterrows():
        obstacle = (
            _obstacle(row, roles[name], partition) if name in roles else "not listed in transfer.cities"
        )
        cities[name] = City(
            role="unused" if obstacle else roles[name], rows=int(row[_REASONS].sum()), reason=obstacle
        )
    for role in ROLE_PARTITIONS:
        if not any(city.role == role for city in cities.values()):
            reasons = "".join(
                f" {name}: {city.reason}." for name, city in list(cities.items())[:9] if city.reason
            )
            raise UserError(
                f"No city can be a {role} in the {setting} setting.{reasons} Add cities, or change "
                "transfer.cities or transfer.partition in params.yaml."
            )
    return cities
