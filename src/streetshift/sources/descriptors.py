"""One interface to every source of descriptors."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.settings.columns import AS_SAVED, Reading
from streetshift.sources.assembly import LabelCells
from streetshift.sources.plain import PlainTables
from streetshift.sources.streetscapes import StreetscapesFolder, find_tables

_ROWS_JUDGED_AT_ONCE = 3_000_000


class Descriptors(Protocol):
    """Rows and features are read apart, so that features are loaded only for the rows that are kept."""

    path: Path

    def numeric_columns(self) -> list[str]:
        """The columns that could be features."""

    def has(self, column: str) -> bool:
        """Whether `column` can be asked for as an outcome."""

    def is_numeric(self, column: str) -> bool: ...

    def rows(self, outcomes: Mapping[str, bool]) -> pd.DataFrame:
        """Every image, in id order: the standard columns, `described` (it has features), and `outcomes`.

        `outcomes` says of each column whether it holds numbers. Text that repeats is categorical.
        """

    def features(self, ids: pd.Series, names: Sequence[str]) -> pd.DataFrame:
        """float32 columns on the index of `ids`."""

    def label_cells(self, outcome: str) -> Iterator[LabelCells]:
        """Where an outcome is stored, for a gate to look at."""

    def snapshot(self, folder: Path, cities: Collection[str]) -> None:
        """Add this source to a project's copy, which need hold only `cities` if any are given."""


def likely_counts(source: Descriptors, ids: pd.Series, features: list[str]) -> list[str]:
    """Whole numbers from zero up that go past one; flags gain nothing from log1p."""
    if isinstance(source, StreetscapesFolder):
        return features
    whole, large = pd.Series(True, index=features), pd.Series(False, index=features)
    for start in range(0, len(ids), _ROWS_JUDGED_AT_ONCE):
        for name, values in source.features(ids.iloc[start : start + _ROWS_JUDGED_AT_ONCE], features).items():
            whole[name] &= not ((values < 0) | (values > np.floor(values))).any()
            large[name] |= values.max() > 1
    return list(whole.index[whole & large])


def open_descriptors(path: Path, reading: Reading = AS_SAVED) -> Descriptors:
    if not path.exists():
        raise UserError(f"{path} does not exist. Run `dvc pull`, or correct the source path in params.yaml.")
    if path.is_dir() and find_tables(path):
        return StreetscapesFolder(path, reading)
    return PlainTables(path, reading)
