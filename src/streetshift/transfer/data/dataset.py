"""What the prepare stage decided, as later stages read it from dataset.json."""

import math
from typing import Self

from pydantic import BaseModel

from streetshift.runtime.files import read_json
from streetshift.settings.columns import Range
from streetshift.transfer.paths import DATASET

COMPOSITE = "perception_composite"


class PreparedTask(BaseModel, frozen=True):
    numeric: bool
    features: list[str]
    # What a numeric outcome can be: as declared, or as the source cities' labels suggest.
    range: Range = (None, None)


class City(BaseModel, frozen=True):
    role: str
    rows: int
    # Why an unused city is unused.
    reason: str = ""


class TableDataset(BaseModel, frozen=True):
    synthetic: bool
    features: list[str]
    counts: list[str]
    context: list[str]
    # Includes the perception composite where the source has its dimensions.
    tasks: dict[str, PreparedTask]
    # Setting, then city.
    cities: dict[str, dict[str, City]]
    # Outcome to its number of rows with and without a value, in the whole corpus.
    outcomes: dict[str, dict[str, int]]
    # Where the crosswalk is in use: its counts, and the class of each stored scene name.
    crosswalk: dict[str, int]
    scenes: dict[str, str]

    @classmethod
    def load(cls) -> Self:
        return cls.model_validate(read_json(DATASET))

    def with_role(self, setting: str, role: str) -> list[str]:
        return [name for name, city in self.cities[setting].items() if city.role == role]


def storable(ends: Range) -> Range:
    """JSON has no infinity, so an open side is None."""
    low, high = (None if end is None or math.isinf(end) else float(end) for end in ends)
    return low, high
