"""What fitting leaves for scoring and maps."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from streetshift.income.paths import DIRECTIONS, PREDICTIONS
from streetshift.runtime.files import read_json, read_parquet, write_json, write_parquet
from streetshift.settings.income import Scale

BASELINE = "constant"
# `predicted` is in the outcome's units and `fitted` on the scale of the fit. `seed` is 0 where there is none.
COLUMNS = [
    *("direction", "model", "seed", "tract_id"),
    *("lat", "lon", "images", "observed", "predicted", "fitted"),
]


@dataclass(frozen=True)
class Direction:
    outcome: str
    window: str
    source: str
    target: str
    primary: bool
    scale: Scale
    not_estimable: str | None

    @property
    def name(self) -> str:
        return f"{self.source} to {self.target}"


@dataclass(frozen=True)
class Predictions:
    directions: list[Direction]
    # One row a direction (its position in `directions`), model, seed and target tract.
    table: pd.DataFrame
    synthetic: bool

    def rows(self, direction: Direction) -> pd.DataFrame:
        return self.table[self.table["direction"] == self.directions.index(direction)]

    def primary(self) -> list[Direction]:
        return [direction for direction in self.directions if direction.primary]

    def by_tract(self, direction: Direction) -> pd.DataFrame:
        """One row a model and tract, with the mean prediction over seeds."""
        groups = self.rows(direction).groupby(["model", "tract_id"], as_index=False, sort=False)
        return groups.agg({"images": "first", "observed": "first", "predicted": "mean"})

    def save(self) -> None:
        write_parquet(PREDICTIONS, self.table[COLUMNS])
        write_json(DIRECTIONS, {"synthetic": self.synthetic, "directions": list(map(vars, self.directions))})

    @classmethod
    def load(cls) -> Self:
        record = read_json(DIRECTIONS)
        directions = [Direction(**direction) for direction in record["directions"]]
        return cls(directions, read_parquet(PREDICTIONS), record["synthetic"])
