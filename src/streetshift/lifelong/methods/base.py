"""What every lifelong method is: a recipe, and a learner that takes one city at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.settings.base import Section
from streetshift.settings.lifelong import BackboneChoice, Training
from streetshift.vision.tokens import Encoding, Photo

Options = TypeVar("Options", bound=Section)


@dataclass(frozen=True)
class Recipe(Generic[Options]):
    """Every setting that a method's result depends on."""

    method: str
    backbone: BackboneChoice
    training: Training
    options: Options


class Learner(nn.Module, ABC, Generic[Options]):
    """A learner is rebuilt from its checkpoint for every city.

    So all that it can carry from one city to the next is its `state_dict`, `rehearsal` and
    `validation`, and the stream holds the last two together to `buffer_size`.
    """

    family: ClassVar[str] = "dinov2"
    # A deterministic method gives the same result for every seed, and so runs once.
    deterministic: ClassVar[bool] = False
    # A reference may keep every photo. It shows what is attainable, and is never deployed.
    is_reference: ClassVar[bool] = False
    keeps_photos: ClassVar[bool] = False

    def __init__(self, recipe: Recipe[Options], dimensions: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.options = recipe.options
        self.dimensions = dimensions
        self.cities: list[str] = []
        self.latest_city = ""
        self.rehearsal = Examples.none(dimensions)
        self.validation = Examples.none(dimensions)

    @classmethod
    def encoding(cls, recipe: Recipe[Options]) -> Encoding:
        """How photos are to be embedded for this method."""
        return Encoding(recipe.backbone.name, recipe.backbone.side, trainable_blocks=0)

    @property
    def buffer_size(self) -> int:
        return self.recipe.training.buffer.size if self.keeps_photos else 0

    def add_city(self, city: str) -> None:
        """Make room for a city, before it is learnt or its saved state is loaded."""
        self.cities.append(city)
        self.latest_city = city

    def begin_turn(self, city: str) -> None:
        if city not in self.cities:
            self.add_city(city)
        self.latest_city = city

    @abstractmethod
    def learn(self, turn: Turn) -> None:
        """Absorb photos of one of `cities`. A city may come again, with other photos."""

    @abstractmethod
    def predict(self, photos: Sequence[Photo]) -> Tensor:
        """Scores in [0, 1], photos x dimensions, on the CPU."""

    def has_learnt(self, city: str, photos: Sequence[Photo]) -> Tensor:
        """The photos that the learner itself can tell were among that city's training photos."""
        kept = {photo.sha256 for photo in self.rehearsal.photos if photo.city == city}
        return torch.tensor([photo.sha256 in kept for photo in photos], dtype=torch.bool)

    def require_finite(self, tensors: Iterable[Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            fit = f"{self.recipe.method} diverged on {self.latest_city}"
            raise UserError(f"{fit}. Lower lifelong.training.learning_rate.")

    def trained_parameters(self) -> int:
        """How many numbers have been fitted so far. Frozen pretrained weights are not held here."""
        return sum(parameter.numel() for parameter in self.parameters())
