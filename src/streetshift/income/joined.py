"""The study's canonical tables: tracts, their outcomes and the images inside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from streetshift.runtime.files import atomic, read_json, read_parquet, write_json, write_parquet
from streetshift.settings.columns import Range

JOINED = Path("data/prepared/income/joined")

_TABLES = ("tracts", "outcomes", "images", "features", "settlements")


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
