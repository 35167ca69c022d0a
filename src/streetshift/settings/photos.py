"""The photos of the lifelong study: where they are, how they are rated and how they are split."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from streetshift.settings.base import Name, Section, Share
from streetshift.settings.columns import Reading

Partition = Literal["train", "val", "test"]


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"bounds are [lowest, highest], not {list(bounds)}.")
    return bounds


Bounds = Annotated[tuple[float, float], AfterValidator(_ascending)]


class Ratings(Section):
    method: Literal["trueskill", "bradley_terry"]
    min_votes: PositiveInt
    draw_margin: Annotated[float, Field(ge=0.01, le=25)]


class Split(Section):
    method: Literal["spatial", "random"]
    test_share: Share
    val_share: Share
    test_side: Literal["east", "west", "north", "south"]
    column_m: PositiveFloat
    buffer_m: NonNegativeFloat
    seed: int
    # Whether votes on held-out photos may inform training labels.
    rate_first: bool

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.test_share + self.val_share >= 1:
            raise ValueError("test_share and val_share leave nothing to train on.")
        return self


class Minimums(Section):
    train: PositiveInt
    val: PositiveInt
    test: PositiveInt


class Caps(Section):
    train: PositiveInt | None
    val: PositiveInt | None
    test: PositiveInt | None


class Demo(Section):
    seed: int
    cities: Annotated[int, Field(ge=1, le=99)]
    images_per_city: Annotated[int, Field(ge=10)]
    votes_per_image: PositiveInt


class PhotoSettings(Reading):
    key: ClassVar[str] = "photos"

    source: str
    # The words of a vote file, each with the outcome that it stands for.
    outcomes: dict[str, Literal["left", "right", "equal", "skip"]]
    bounds: Annotated[dict[Name, Bounds], Field(min_length=1)]
    indicator: str | dict[str, float] | None
    ratings: Ratings
    split: Split
    minimums: Minimums
    caps: Caps
    exact_counts: dict[str, dict[Partition, PositiveInt]]
    demo: Demo
