"""What a user may say of data that enters a project, and what they are told of it."""

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.hashing import files_under
from streetshift.settings.columns import AS_SAVED, EVERY_COLUMN, Reading
from streetshift.sources.names import matching
from streetshift.sources.ranges import Scale, other_scale, require_scale
from streetshift.sources.tables import TABLE_SUFFIXES, TableFile


@dataclass(frozen=True)
class Intake:
    """The options of `streetshift ingest`. They describe the new data alone."""

    reading: Reading = field(default_factory=lambda: AS_SAVED)
    outcomes: Mapping[str, str] = field(default_factory=dict)
    scale: Scale | None = None
    replace: bool = False

    def reading_beside(self, project: Reading, columns: Collection[str], labels: Collection[str]) -> Reading:
        """The options, over as much of the project's way of reading as suits data with these `columns`."""
        named = {name: own for name, own in project.columns.items() if own and matching([own], columns)}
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
        # Ratings come on one scale, but a share beside them is not one of them.
        odd = {scales[name] for name in labels if other_scale(new[name], scales[name], held[name])}
        return [name for name in labels if not odd or scales[name] in odd]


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


def column_names(data: Path) -> list[str]:
    """Of a table, or of all the tables in a folder. What is wrong with a file is for its reader to say."""
    names = []
    for path in files_under([data]):
        if path == data or path.suffix.lower() in TABLE_SUFFIXES:
            with suppress(UserError):
                names += TableFile(path, ragged=True).head.columns
    return list(dict.fromkeys(names))


def check_reading(given: Reading, roles: Collection[str], columns: Collection[str], origin: Path) -> None:
    """Refuse a misspelt option, which would do nothing. `roles` are all the names that will be asked for."""
    for name, column in given.columns.items():
        if not matching([name], roles):
            raise UserError(f"--columns {name}={column}: {name!r} is not used here. {_choices(name, roles)}")
        if column and not matching([column], columns):
            raise UserError(
                f"--columns {name}={column}: {origin} has no such column. {_choices(column, columns)}"
            )
    for name in given.ranges:
        if name != EVERY_COLUMN and not matching([name], [*columns, *roles]):
            raise UserError(f"--range {name}: {origin} has no such column. {_choices(name, columns)}")


def _choices(name: str, known: Collection[str]) -> str:
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(list(known)[:12])}{', ...' if len(known) > 12 else '.'}"
