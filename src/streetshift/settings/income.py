"""Settings of the census-income study."""

from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from streetshift.settings.base import Distinct, Item, Name, Section, Share
from streetshift.settings.columns import Reading

# As `source.images`: generate images inside the tracts.
SYNTHETIC_IMAGES = "synthetic"


def _inside_the_folder(name: str) -> str:
    if PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts:
        raise ValueError(f"{name} must be named from inside the data folder. Move or link it there.")
    return name


def window_years(window: str) -> tuple[int, int] | None:
    """The first and last year of an imagery window; None for `all`, which admits undated images too."""
    return None if window == "all" else (int(window[:4]), int(window[-4:]))


def _in_order(window: str) -> str:
    if (years := window_years(window)) and years[0] > years[1]:
        raise ValueError(f"{window} ends before it starts.")
    return window


OneOrMore = Annotated[Distinct[Item], Field(min_length=1)]
FileName = Annotated[str, Field(min_length=1), AfterValidator(_inside_the_folder)]
Window = Annotated[str, Field(pattern=r"^(all|\d{4}(-\d{4})?)$"), AfterValidator(_in_order)]
Scale = Literal["log1p", "linear"]


class Source(Reading):
    path: Path
    tracts: OneOrMore[FileName]
    key_column: str
    table: FileName | None
    settlements: FileName | None
    settlement_key_column: str
    images: FileName


class Area(Section):
    name: str
    values: OneOrMore[str]


class Areas(Section):
    column: str | None
    groups: tuple[Area, ...]

    @model_validator(mode="after")
    def _groups_are_apart(self) -> Self:
        if self.groups and self.column is None:
            raise ValueError("groups need the column that holds their values.")
        values = [value for group in self.groups for value in group.values]
        if len(set(values)) < len(values) or len({group.name for group in self.groups}) < len(self.groups):
            raise ValueError("no two groups may share a name or a value.")
        return self


class Features(Section):
    columns: OneOrMore[str] | Literal["all"]
    counts: Distinct[str] | Literal["all"]


class Partition(Section):
    images_per_tract: PositiveInt
    side: Literal["east", "west", "north", "south"]
    validation_share: Share
    column_m: PositiveFloat
    buffer_m: NonNegativeFloat
    min_training_tracts: Annotated[int, Field(ge=2)]
    min_held_out_tracts: Annotated[int, Field(ge=2)]


class Models(Section):
    names: OneOrMore[Name]
    seeds: OneOrMore[Annotated[int, Field(ge=0, lt=2**32)]]
    # Model to scikit-learn parameter to the values to try. The estimator checks them.
    grids: dict[Name, dict[str, OneOrMore[int | float]]]


class Bootstrap(Section):
    block_m: PositiveFloat
    resamples: PositiveInt
    seed: NonNegativeInt


class Coverage(Section):
    images_per_settlement: PositiveInt
    min_settlements: PositiveInt
    min_sequences: NonNegativeInt
    min_other_tracts: PositiveInt


class Demo(Section):
    seed: NonNegativeInt
    tracts_a_side: Annotated[int, Field(ge=2, le=300)]
    images_per_tract: PositiveInt
    signal: Annotated[float, Field(ge=0, le=1)]


class IncomeSettings(Section):
    key: ClassVar[str] = "income"

    source: Source
    areas: Areas
    outcomes: OneOrMore[str]
    scale: Scale
    unit: str
    windows: OneOrMore[Window]
    features: Features
    partition: Partition
    exact_counts: dict[str, NonNegativeInt]
    models: Models
    bootstrap: Bootstrap
    coverage: Coverage
    demo: Demo
