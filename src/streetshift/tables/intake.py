"""Data that enters a project: what a user may say of it, what is held already, and what they are told."""

import difflib
import math
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.hashing import files_under
from streetshift.settings.columns import AS_SAVED, EVERY_COLUMN, Reading
from streetshift.spatial.sphere import metres_apart
from streetshift.tables.ids import IdIndex
from streetshift.tables.locations import check_city_spellings
from streetshift.tables.names import given_among, matching
from streetshift.tables.ranges import Scale, other_scale, require_scale
from streetshift.tables.roles import refuse_unknown_roles
from streetshift.tables.table import TABLE_SUFFIXES, TableFile

_MOST_JSON_TABLES = 10
# Labels of which so many lie within --scale are on it, and the rest are slips.
_MOSTLY = 0.9
# Every column, no column, and a column of a vote file that has no header.
_NOT_IN_A_HEADER = re.compile(r"\*|none|column \d+", re.IGNORECASE)
# Further than a corrected position moves.
_SAME_SPOT_M = 100
# Such as 17 or IMG_0017.jpg: the next batch may count from one again.
_SERIAL = r"\D*\d{1,6}\D*"
_FEWEST_TO_SHOW_A_RESTART = 3


@dataclass(frozen=True)
class Intake:
    """The options of `streetshift ingest`. They describe the new data alone."""

    reading: Reading = field(default_factory=lambda: AS_SAVED)
    outcomes: Mapping[str, str] = field(default_factory=dict)
    scale: Scale | None = None
    replace: bool = False

    def reading_beside(self, project: Reading, columns: Collection[str], labels: Collection[str]) -> Reading:
        """The options, over as much of the project's way of reading as suits data with these `columns`."""
        named = given_among(project, columns)
        replaced = [*self.reading.ranges, *([*labels, EVERY_COLUMN] if self.scale else [])]
        ranges = {
            name: ends
            for name, ends in project.ranges.items()
            if name not in replaced and not matching([name], replaced)
        }
        return Reading(columns=named | self.reading.columns, ranges=self.reading.ranges | ranges)

    def to_rescale(
        self, new: pd.DataFrame, held: pd.DataFrame, scales: Mapping[str, Scale], origin: Path
    ) -> list[str]:
        """The labels that --scale is about. Without it, labels on another scale are refused."""
        labels = [name for name in scales if name in new and new[name].notna().any()]
        held = held.reindex(columns=labels)
        if self.scale is None:
            for name in labels:
                subject = f"{origin}: the values of {name!r}"
                require_scale(new[name], scales[name], held[name], subject, "the project's")
            return []
        if not labels:
            raise UserError(f"--scale is for labels that are numbers, and {origin} has none.")
        low, high = self.scale
        fitting = [name for name in labels if new[name].dropna().between(low, high).mean() > _MOSTLY]
        odd = [name for name in labels if other_scale(new[name], scales[name], held[name])]
        # A few ratings cannot show that they are on a narrower scale, but those beside them can.
        peers = [n for n in fitting if scales[n] in map(scales.get, odd) and high <= scales[n][1]]
        chosen = [name for name in labels if name in (*odd, *peers)] or fitting or labels
        for name in chosen:
            if len(outside := new[name][(new[name] < low) | (new[name] > high)]):
                raise UserError(
                    f"{origin}: {name!r} has {outside.iloc[0]:g}, outside --scale {low:g} {high:g}."
                )
        return chosen


AS_CONFIGURED = Intake()


@dataclass(frozen=True)
class Tally:
    added: int
    updated: int
    kept: int
    removed: int = 0

    @classmethod
    def of(cls, *, held: int, new: int, shared: int, replace: bool) -> "Tally":
        others = held - shared
        return cls(new - shared, shared, 0 if replace else others, others if replace else 0)

    def __str__(self) -> str:
        removed = f", {self.removed:,} removed" if self.removed else ""
        return f"{self.added:,} added, {self.updated:,} updated, {self.kept:,} kept{removed}"


@dataclass
class Receipt:
    # By what is counted, such as "Rows".
    tallies: dict[str, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Those that must change with the snapshot, by dotted key.
    settings: dict[str, object] = field(default_factory=dict)

    def lines(self) -> list[str]:
        return [*(f"{name}: {tally}." for name, tally in self.tallies.items()), *self.notes]


def as_held(reading: Reading) -> Reading:
    """For data that is being replaced: a code for no value in it must not keep its correction out."""
    everything = {EVERY_COLUMN: (-sys.float_info.max, sys.float_info.max)}
    return Reading(columns=reading.columns, ranges=everything | reading.ranges)


def describe_rescaled(label: str, scale: Scale) -> str:
    if math.isinf(scale[1] - scale[0]):
        return f"{label} has no fixed range in this project, so its values are kept as they are."
    return f"{label} was put on the project's scale, {scale[0]:g} to {scale[1]:g}."


def column_names(data: Path) -> list[str]:
    """Of a table, or of all the tables in a folder. What is wrong with a file is for its reader to say."""
    # Some tools leave a JSON file beside every photo.
    names, few_records = [], list(islice(data.glob("*.json"), _MOST_JSON_TABLES))
    for path in files_under([data]):
        if path == data or path.suffix.lower() in TABLE_SUFFIXES or path in few_records:
            with suppress(UserError):
                names += TableFile(path, ragged=True).head.columns
    return list(dict.fromkeys(names))


def check_reading(given: Reading, roles: Collection[str], columns: Collection[str], origin: Path) -> None:
    """Refuse a misspelt option, which would do nothing. `roles` are all the names that will be asked for."""
    refuse_unknown_roles(given, roles)
    options = {f"--columns {name}={own}": own for name, own in given.columns.items() if own}
    options |= {f"--range {name}": name for name in given.ranges if not matching([name], roles)}
    for option, column in options.items():
        if not _NOT_IN_A_HEADER.fullmatch(column) and not matching([column], columns):
            close = difflib.get_close_matches(column, columns, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"{option}: {origin} has no such column.{hint}")


def stored_ids(held: pd.DataFrame, new: pd.DataFrame, origin: Path) -> pd.Series:
    """The id under which each new row is kept: its own, or `city/id` where another city has that one.

    Both have `image_id`, `city`, `lat` and `lon`. Photos also have `photo`, a hash, and a `score`.
    """
    ids, cities = new["image_id"], new["city"].astype("str")
    if held.empty:
        return ids
    both = pd.Series([*held["city"].dropna().unique(), *cities.dropna().unique()], dtype="str")
    check_city_spellings(both, "The old and new data")
    index = IdIndex(held["image_id"])

    def earlier(sought: pd.Series) -> pd.DataFrame:
        return held.reset_index(drop=True).reindex(index.find(sought)).set_axis(new.index)

    qualified = cities + "/" + ids
    ids = ids.mask(index.find(qualified) >= 0, qualified)
    old = earlier(ids)
    elsewhere = old["city"].notna() & cities.notna() & (old["city"].astype("str") != cities)
    same, other = _likeness(old, new)
    # All of one city's images, under the name of another that is held, unite the two.
    pairs = same[elsewhere].groupby([old["city"].astype("str"), cities])
    sizes = old["city"].astype("str").map(held["city"].astype("str").value_counts())
    whole = (pairs.transform("size").reindex(new.index) == sizes) & cities.isin(held["city"])
    elsewhere &= ~(whole & (pairs.transform("mean").reindex(new.index) > 0.5))
    if (renamed := elsewhere & same).any():
        row = renamed.idxmax()
        was = old["city"][row]
        raise UserError(
            f"{origin}: image {ids[row]} is in {was} in the snapshot, and in {cities[row]} in the new data, "
            f"with the same position or photo. Keep the name {was}; or, to unite it with another city in the "
            f"snapshot, ingest all {sizes[row]:,.0f} of its images under that city's name; or ingest all "
            "your data with --replace."
        )
    shared = old["image_id"].notna() & ~elsewhere
    restarted = shared & other & new["image_id"].str.fullmatch(_SERIAL)
    counts, totals = restarted.groupby(cities).transform("sum"), shared.groupby(cities).transform("sum")
    if (restarted := restarted & (counts >= _FEWEST_TO_SHOW_A_RESTART) & (counts > totals / 2)).any():
        row = restarted.idxmax()
        raise UserError(
            f"{origin}: {restarted.sum():,} ids, such as {ids[row]} in {cities[row]}, are in the snapshot "
            "with another position or photo. If these are further images, give them ids of their own; if "
            "they correct the old ones, ingest all your data with --replace."
        )
    return ids.mask(elsewhere, qualified)


def describe_renamed(given: pd.Series, stored: pd.Series) -> list[str]:
    if not len(renamed := stored[stored != given]):
        return []
    return [f"{len(renamed):,} ids are another city's too, so they are kept as in {renamed.iloc[0]}."]


def _likeness(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Which pairs of rows show signs of being one image, and which of being two."""
    metres = metres_apart(new, old)
    same, other = metres <= _SAME_SPOT_M, metres > _SAME_SPOT_M
    if "photo" in new:
        # A resized photo has another hash, but keeps its score.
        differs = old["photo"].notna() & new["photo"].notna() & (old["photo"] != new["photo"])
        other = (other & (old["photo"] != new["photo"])) | (
            metres.isna() & differs & (old["score"] != new["score"])
        )
        same |= metres.isna() & (old["photo"] == new["photo"])
    return same, other
