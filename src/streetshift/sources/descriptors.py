"""One interface to every source of descriptors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.settings.columns import AS_SAVED, Reading
from streetshift.sources.assembly import LabelCells
from streetshift.sources.plain import PlainTables
from streetshift.sources.streetscapes import StreetscapesFolder, find_tables

_ROWS_JUDGED_AT_ONCE = 3_000_000
# A copy may be a percentage of a share, or the reverse.
_UNITS = (1, 100, 0.01)
_FEWEST_TO_SHOW_A_COPY = 10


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


def feature_batches(source: Descriptors, ids: pd.Series, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    for start in range(0, len(ids), _ROWS_JUDGED_AT_ONCE):
        yield source.features(ids.iloc[start : start + _ROWS_JUDGED_AT_ONCE], names)


@dataclass(frozen=True)
class Survey:
    # Whole numbers from zero up that go past one; flags gain nothing from log1p.
    counts: list[str]
    # Each column that repeats a target, with that target.
    copies: dict[str, str]

    def describe_copies(self) -> list[str]:
        return [f"Left out: {name}, a copy of {target}." for name, target in self.copies.items()]


def survey_features(
    source: Descriptors, ids: pd.Series, features: list[str], targets: pd.DataFrame
) -> Survey:
    """Read every value once, which also refuses codes for no value. `targets` has the index of `ids`."""
    if isinstance(source, StreetscapesFolder):
        return Survey(features, {})
    whole, large = pd.Series(True, index=features), pd.Series(False, index=features)
    alike = {(name, str(target), unit): 0 for name in features for target in targets for unit in _UNITS}
    for batch in feature_batches(source, ids, features):
        for name, values in batch.items():
            whole[name] &= not ((values < 0) | (values > np.floor(values))).any()
            large[name] |= values.max() > 1
        truth = targets.loc[batch.index]
        for name, target, unit in list(alike):
            pairs = batch[name].to_numpy(), truth[target].to_numpy(dtype=float) * unit
            # Most columns differ in the first rows already.
            if _differ(*(values[:100] for values in pairs)) or _differ(*pairs):
                del alike[name, target, unit]
            else:
                alike[name, target, unit] += int(np.count_nonzero(np.nan_to_num(pairs[0] * pairs[1])))
    copies = {name: target for (name, target, _), rows in alike.items() if rows >= _FEWEST_TO_SHOW_A_COPY}
    return Survey([name for name in whole.index[whole & large] if name not in copies], copies)


def _differ(feature: NDArray[np.floating], target: NDArray[np.floating]) -> bool:
    """By more than single precision explains, in some row that has both."""
    return bool((np.abs(feature - target) > 1e-6 * np.abs(target)).any())


def open_descriptors(path: Path, reading: Reading = AS_SAVED) -> Descriptors:
    if not path.exists():
        raise UserError(f"{path} does not exist. Run `dvc pull`, or correct the source path in params.yaml.")
    if path.is_dir() and find_tables(path):
        return StreetscapesFolder(path, reading)
    return PlainTables(path, reading)
