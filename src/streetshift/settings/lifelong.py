"""The lifelong study. params.yaml explains each setting."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from streetshift.settings.base import Name, Section, Switch
from streetshift.settings.methods import require_options

Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
Weights = Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)]
ExperimentName = Literal["ablations", "sensitivity", "orders"]


class BackboneChoice(Section):
    name: Annotated[str, Field(min_length=1)]
    side: Annotated[int, Field(ge=28, le=1024)]


class Stream(Section):
    order: tuple[str, ...]
    held_out: NonNegativeInt | tuple[str, ...]
    degraded_share: Fraction


class Buffer(Section):
    size: PositiveInt
    validation_share: FractionBelowOne


class Training(Section):
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    backbone_learning_rate: PositiveFloat
    # The default serves the projects and saved models that do not record it. No saved score depends on it.
    warmup_steps: NonNegativeInt = 30
    weight_decay: NonNegativeFloat
    ranking_weight: NonNegativeFloat
    hidden: PositiveInt
    dropout: FractionBelowOne
    keep_epoch: Literal["best", "last"]
    buffer: Buffer


class Anchors(Section):
    macro: NonNegativeInt
    meso: NonNegativeInt
    micro: NonNegativeInt

    @model_validator(mode="after")
    def _can_cover(self) -> Self:
        if 1 in (self.macro, self.meso, self.micro):
            raise ValueError("a tier needs at least 2 anchors, or 0 to leave it out.")
        if not (self.macro or self.meso):
            raise ValueError("macro and meso cannot both be 0: the buffer is chosen by them.")
        return self


class Sensitivity(Section):
    equity_weights: Weights
    retention_weights: Weights
    spread_weights: Weights
    seeds: PositiveInt


class Orders(Section):
    shuffles: PositiveInt
    seeds: PositiveInt


class Ablations(Section):
    seeds: PositiveInt


class ExperimentOptions(Section):
    ablations: Ablations
    sensitivity: Sensitivity
    orders: Orders


class Folds(Section):
    run: Switch
    count: Annotated[int, Field(ge=2)]
    repeats: PositiveInt
    block_m: PositiveFloat


class Explain(Section):
    photos: PositiveInt
    top_patches: PositiveInt
    names: dict[str, dict[str, Annotated[tuple[str, ...], Field(min_length=1)]]]

    @model_validator(mode="after")
    def _by_tier(self) -> Self:
        if unknown := sorted(self.names.keys() - Anchors.model_fields.keys()):
            raise ValueError(f"names are listed under macro, meso or micro, not {unknown[0]}.")
        return self


class LifelongSettings(Section):
    key: ClassVar[str] = "lifelong"

    methods: Annotated[tuple[str, ...], Field(min_length=1)]
    experiments: tuple[ExperimentName, ...]
    seeds: PositiveInt
    backbone: BackboneChoice
    stream: Stream
    training: Training
    # Each method checks its own options, before any photo is embedded.
    method: dict[Name, dict[str, Any]]
    experiment: ExperimentOptions
    folds: Folds
    explain: Explain

    @model_validator(mode="after")
    def _have_options(self) -> Self:
        require_options(self.methods, self.method, "method")
        return self
