"""A split: one outcome, imagery window and source area, with the fate of every tract and image."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from streetshift.features.preprocessing import Preprocessing
from streetshift.runtime.files import atomic, read_json, read_parquet, write_json, write_parquet
from streetshift.settings.columns import Range
from streetshift.settings.income import Scale

SPLITS = Path("data/prepared/income/splits")

TRAIN, VALIDATION, TEST = PARTITIONS = ("source_train", "source_val", "target_test")

_TABLES = ("tracts", "images", "features")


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
            for name in _TABLES:
                write_parquet(draft / str(number) / f"{name}.parquet", getattr(split, name))


def load_splits() -> list[Split]:
    return [
        Split(Plan(**plan), *(read_parquet(SPLITS / str(number) / f"{name}.parquet") for name in _TABLES))
        for number, plan in enumerate(read_json(SPLITS / "plans.json"))
    ]
