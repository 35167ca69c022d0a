"""Settings of the cross-city transfer study."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from streetshift.settings.base import Distinct, Name, Section, Share, require_among
from streetshift.settings.columns import Reading
from streetshift.settings.methods import require_options


class Architecture(Section):
    encoder_units: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    head_units: PositiveInt
    dropout: Annotated[float, Field(ge=0, lt=1)]


class Schedule(Section):
    updates: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    cosine_decay: bool
    # None keeps the last update, and reads no validation labels.
    select_every: PositiveInt | None


PRIMARY = "primary"
PARTITIONS = ("source_train", "source_val", "target_adapt", "target_test")
# The partitions that are of no use without labels.
SCORED_PARTITIONS = ("source_train", "source_val", "target_test")

Kind = Literal["regression", "classification"]
Sensitivity = Literal["coefficients", "zero_alignment", "short_budgets", "vegetation", "composite"]


class Demo(Section):
    rows: Annotated[int, Field(ge=100)]
    cities: Annotated[int, Field(ge=2)]
    missing_share: Annotated[float, Field(ge=0, lt=1)]
    format: Literal["csv", "parquet"]
    seed: NonNegativeInt


class Source(Reading):
    path: Path
    crosswalk: Path


class Cities(Section):
    source: Distinct[str]
    target: Distinct[str]
    source_count: PositiveInt


class Features(Section):
    columns: Distinct[str] | Literal["all"]
    counts: Distinct[str] | Literal["all"]
    context: Distinct[str]
    vegetation: Distinct[str]


class Task(Section):
    column: str
    kind: Kind
    without_vegetation: bool


class Composite(Section):
    positive: Distinct[str]
    reversed: Distinct[str]


class HoldOut(Section):
    side: Literal["east", "west", "north", "south"]
    buffer_m: NonNegativeFloat


class RowCounts(Section):
    source_train: PositiveInt
    source_val: PositiveInt
    target_adapt: PositiveInt
    target_test: PositiveInt


class Partition(Section):
    held_out_share: Share
    column_m: PositiveFloat
    seed: NonNegativeInt
    caps: RowCounts
    minimums: RowCounts
    settings: dict[Name, HoldOut]
    further: Distinct[Name]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if PRIMARY not in self.settings:
            raise ValueError(f"settings needs one named {PRIMARY}.")
        others = [name for name in self.settings if name != PRIMARY]
        require_among("further", self.further, "the other settings", others)
        for name in PARTITIONS:
            if getattr(self.caps, name) < getattr(self.minimums, name):
                raise ValueError(f"caps.{name} is below minimums.{name}.")
        return self

    def active(self) -> dict[str, HoldOut]:
        return {name: self.settings[name] for name in (PRIMARY, *self.further)}

    def keeps_primary_ids(self, setting: str) -> bool:
        return setting != PRIMARY and self.settings[setting].side == self.settings[PRIMARY].side


class Continuation(Section):
    parents: Distinct[Name]
    budgets: Distinct[PositiveInt]
    training: Schedule


class Sensitivities(Section):
    run: Distinct[Sensitivity]
    methods: Distinct[Name]
    cities: Distinct[str]
    coefficients: Distinct[NonNegativeFloat]
    updates: Distinct[PositiveInt]


class Selection(Section):
    regression: Literal["mae", "rmse", "r2"]
    classification: Literal["macro_f1", "weighted_f1"]


class Bootstrap(Section):
    resamples: PositiveInt
    seed: NonNegativeInt


class TransferSettings(Section):
    key: ClassVar[str] = "transfer"

    demo: Demo
    source: Source
    cities: Cities
    features: Features
    tasks: Annotated[dict[Name, Task], Field(min_length=1)]
    composite: Composite
    partition: Partition
    exact_counts: dict[Annotated[str, Field(pattern=rf"^(.+/)?({'|'.join(PARTITIONS)})$")], NonNegativeInt]
    methods: Annotated[Distinct[Name], Field(min_length=1)]
    # Each method checks its own options when it is fitted.
    options: dict[Name, dict[str, Any]]
    seeds: Annotated[Distinct[NonNegativeInt], Field(min_length=1)]
    network: Architecture
    training: Schedule
    further_methods: Distinct[Name]
    continuation: Continuation
    sensitivities: Sensitivities
    selection: Selection
    bootstrap: Bootstrap

    @model_validator(mode="after")
    def _analyses_have_their_methods(self) -> Self:
        require_options(self.methods, self.options, "options")
        require_among("continuation.parents", self.continuation.parents, "methods", self.methods)
        if self.partition.further:
            require_among("further_methods", self.further_methods, "methods", self.methods)
        if self.sensitivities.run:
            require_among("sensitivities.methods", self.sensitivities.methods, "methods", self.methods)
        return self
