"""The study's canonical tables, and its splits: each is one outcome, imagery window and source area."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

import pandas as pd

from streetshift.income.paths import JOINED, SPLITS
from streetshift.runtime.files import atomic, read_json, read_parquet, write_json, write_parquet
from streetshift.settings.columns import Range
from streetshift.settings.income import Scale, window_years
from streetshift.tables.preprocessing import Preprocessing

TRAIN, VALIDATION, TEST = PARTITIONS = ("source_train", "source_val", "target_test")

_TABLES = ("tracts", "outcomes", "images", "features", "settlements")
_SPLIT_TABLES = ("tracts", "images", "features")


@dataclass(frozen=True)
class Joined:
    # Sorted by `tract_id`, with `area`, the centroid's `lat` and `lon`, and `wkb`, the shape in WGS 84.
    tracts: pd.DataFrame
    # One row a tract and outcome: `tract_id`, `outcome`, `value`, `status`.
    outcomes: pd.DataFrame
    # Sorted by `image_id`, with `tract_id`, `settlement_id`, `lat`, `lon`, `sequence_id`, `year`,
    # and `sha256` where the source has it.
    images: pd.DataFrame
    # Row for row with `images`. Kept apart, so that no user's column can collide with one of ours.
    features: pd.DataFrame
    # `settlement_id` and `area`.
    settlements: pd.DataFrame
    has_settlement_boundaries: bool
    synthetic: bool
    # The range that the user declared for each outcome.
    ranges: Mapping[str, Range] = field(default_factory=dict)

    def image_areas(self) -> pd.Series:
        return self.images["tract_id"].map(self.tracts.set_index("tract_id")["area"])

    def images_in(self, window: str) -> pd.Series:
        """Whether each image was taken in the window's years."""
        years = window_years(window)
        return self.images["year"].between(*years) if years else pd.Series(True, index=self.images.index)

    def outcome(self, name: str) -> pd.DataFrame:
        """Its rows of `outcomes`, by tract."""
        return self.outcomes[self.outcomes["outcome"] == name].set_index("tract_id")

    def save(self) -> None:
        with atomic(JOINED) as draft:
            for name in _TABLES:
                write_parquet(draft / f"{name}.parquet", getattr(self, name))
            flags = {"has_settlement_boundaries": self.has_settlement_boundaries, "synthetic": self.synthetic}
            write_json(draft / "flags.json", flags | {"ranges": self.ranges})

    @classmethod
    def load(cls) -> Self:
        flags = read_json(JOINED / "flags.json")
        return cls(**{name: read_parquet(JOINED / f"{name}.parquet") for name in _TABLES}, **flags)


@dataclass(frozen=True)
class Plan:
    outcome: str
    window: str
    source: str
    primary: bool
    scale: Scale
    synthetic: bool
    # The other areas: those that will be scored, and for each of the rest the reason.
    targets: list[str]
    not_estimable: dict[str, str]
    preprocessing: Preprocessing
    declared_range: Range = (None, None)

    @property
    def label(self) -> str:
        return f"{self.outcome}, {self.window}, from {self.source}"


@dataclass(frozen=True)
class Split:
    plan: Plan
    # Every tract: `tract_id`, `area`, `lat`, `lon`, `observed`, `images`, and `fate` (partition or reason).
    tracts: pd.DataFrame
    # Every image: `image_id` and `fate`.
    images: pd.DataFrame
    # Row for row with `tracts`: the mean over the tract's images, missing outside the partitions.
    features: pd.DataFrame

    def rows(self, partition: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The tracts of one partition, and their features."""
        inside = self.tracts["fate"] == partition
        return self.tracts[inside], self.features[inside]


def save_splits(splits: list[Split]) -> None:
    with atomic(SPLITS) as draft:
        write_json(draft / "plans.json", [asdict(split.plan) for split in splits])
        for number, split in enumerate(splits):
            for name in _SPLIT_TABLES:
                write_parquet(draft / str(number) / f"{name}.parquet", getattr(split, name))


def load_splits() -> list[Split]:
    return [
        Split(
            Plan(**plan), *(read_parquet(SPLITS / str(number) / f"{name}.parquet") for name in _SPLIT_TABLES)
        )
        for number, plan in enumerate(read_json(SPLITS / "plans.json"))
    ]
