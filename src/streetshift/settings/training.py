"""The transfer study's network and its training budget."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from streetshift.settings.base import Section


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
