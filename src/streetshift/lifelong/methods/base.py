"""What every lifelong method is: a recipe, and a learner that takes one city at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods import REGISTRY
from streetshift.runtime.methods import MethodCode
from streetshift.settings.base import Section
from streetshift.settings.lifelong import BackboneChoice, LifelongSettings, Training
from streetshift.vision.backbones.locate import ABILITIES, Ability, locate
from streetshift.vision.tokens import Encoding, Photo

Options = TypeVar("Options", bound=Section)


class OwnBackbone(Section):
    """For methods that run a backbone at every step. These replace the shared values."""

    backbone: BackboneChoice
    epochs: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    most_seeds: PositiveInt


@dataclass(frozen=True)
class Recipe(Generic[Options]):
    """Every setting that a method's result depends on."""

    code: MethodCode
    backbone: BackboneChoice
    training: Training
    options: Options

    @property
    def method(self) -> str:
        return self.code.name

    @property
    def learner(self) -> "type[Learner[Any]]":
        return learner_type(self.code)

    @property
    def encoding(self) -> Encoding:
        return self.learner.encoding(self)


class Learner(nn.Module, ABC, Generic[Options]):
    """A learner is rebuilt from its checkpoint for every city.

    So all that it can carry from one city to the next is its `state_dict`, `rehearsal` and
    `validation`, and the stream holds the last two together to `buffer_size`.
    """

    # What params.yaml holds under lifelong.method.<name>.
    options_type: ClassVar[type[Section]] = Section
    # What it needs of a backbone, and the one family that it is defined on, if there is one.
    needs: ClassVar[tuple[Ability, ...]] = ("patches",)
    family: ClassVar[str | None] = None
    # A deterministic method gives the same result for every seed, and so runs once.
    deterministic: ClassVar[bool] = False
    # A reference may keep every photo. It shows what is attainable, and is not chosen as `best`.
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

    @classmethod
    def check_backbone(cls, recipe: Recipe[Options]) -> None:
        """Refuse one that the method cannot use. No weights are needed for this, so none are downloaded."""
        backbone = locate(recipe.backbone.name)
        lacking = [ABILITIES[ability] for ability in cls.needs if ability not in backbone.abilities]
        if cls.family not in (None, backbone.family):
            lacking.append(f"a {cls.family} backbone")
        if lacking:
            found = f"{recipe.backbone.name} is a {backbone.family} model"
            raise UserError(f"{recipe.method} needs {lacking[0]}, but {found}.")
        backbone.require_usable(recipe.backbone.side)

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


def learner_type(code: MethodCode) -> type[Learner[Any]]:
    if not (isinstance(learner := code.load(), type) and issubclass(learner, Learner)):
        raise UserError(f"In the file of {code.name}, METHOD must be a subclass of Learner.")
    return learner


def recipe_for(method: str, settings: LifelongSettings) -> Recipe[Any]:
    learner = learner_type(code := REGISTRY.find(method))
    options = learner.options_type.parse(settings.method.get(method, {}), f"lifelong.method.{method}")
    backbone, training = settings.backbone, settings.training
    if isinstance(options, OwnBackbone):
        backbone = options.backbone
        training = training.model_copy(update={"epochs": options.epochs, "batch_size": options.batch_size})
    learner.check_backbone(recipe := Recipe(code, backbone, training, options))
    return recipe


def seeds_for(recipe: Recipe[Any], wanted: int) -> range:
    if recipe.learner.deterministic:
        return range(1)
    return range(
        min(wanted, recipe.options.most_seeds) if isinstance(recipe.options, OwnBackbone) else wanted
    )
