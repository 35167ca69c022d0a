"""The lifelong study. params.yaml explains each setting."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from streetshift.settings.base import Section, Share, Switch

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


class HvspOptions(Section):
    anchors: Anchors
    anchor_share: Share
    anchor_learning_rate: NonNegativeFloat
    equity_weight: NonNegativeFloat
    retention_weight: NonNegativeFloat
    spread_weight: NonNegativeFloat
    soft_rank_temperature: PositiveFloat
    replayed_per_city: Annotated[int, Field(ge=3)]
    selection: Literal["coverage", "reservoir"]
    floor_share: Fraction


class Tuning(Section):
    trainable_blocks: NonNegativeInt


class EwcOptions(Tuning):
    strength: NonNegativeFloat
    fisher_photos: PositiveInt


class IcarlOptions(Tuning):
    distillation_weight: NonNegativeFloat


class DerppOptions(Tuning):
    output_weight: NonNegativeFloat
    label_weight: NonNegativeFloat


class OwnBackbone(Section):
    """For methods that run a backbone at every step. These replace the shared values."""

    backbone: BackboneChoice
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    most_seeds: PositiveInt


class OwnBackboneTuning(OwnBackbone, Tuning):
    pass


class DualPromptOptions(OwnBackbone):
    length: PositiveInt
    shared_blocks: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    city_blocks: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    prompt_learning_rate: PositiveFloat

    @model_validator(mode="after")
    def _one_prompt_a_block(self) -> Self:
        blocks = self.shared_blocks + self.city_blocks
        if len(set(blocks)) < len(blocks):
            raise ValueError("a block may appear only once in shared_blocks and city_blocks.")
        return self


class ProbeOptions(Section):
    penalty: Literal["auto"] | PositiveFloat
    worst_city_weight: Annotated[float, Field(ge=1)]


class AnalyticOptions(ProbeOptions):
    blending: Fraction
    mirror: bool


class MethodOptions(Section):
    """One field a method, under the method's name."""

    hvsp_ll: HvspOptions
    finetune: Tuning
    joint: Tuning
    ewc: EwcOptions
    icarl: IcarlOptions
    derpp: DerppOptions
    resnet50: OwnBackboneTuning
    swin_b: OwnBackboneTuning
    dualprompt: DualPromptOptions
    probe: ProbeOptions
    analytic: AnalyticOptions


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
    method: MethodOptions
    experiment: ExperimentOptions
    folds: Folds
    explain: Explain

    @field_validator("methods")
    @classmethod
    def _known(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        for method in methods:
            if method not in MethodOptions.model_fields:
                raise ValueError(f"{method} is not one of {', '.join(MethodOptions.model_fields)}.")
        return methods
