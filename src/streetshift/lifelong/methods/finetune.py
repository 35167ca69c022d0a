"""Plain sequential fine-tuning: each city in turn, with nothing against forgetting."""

from typing import Any, ClassVar, TypeVar

from pydantic import NonNegativeInt

from streetshift.lifelong.methods.base import OwnBackbone, Recipe
from streetshift.lifelong.methods.gradient import GradientLearner
from streetshift.lifelong.methods.networks import FrozenNetwork, Network, TunedNetwork
from streetshift.settings.base import Section
from streetshift.vision.backbones.load import trainable_tail
from streetshift.vision.backbones.locate import locate
from streetshift.vision.tokens import Encoding


class Tuning(Section):
    trainable_blocks: NonNegativeInt


class OwnBackboneTuning(OwnBackbone, Tuning):
    pass


TuningOptions = TypeVar("TuningOptions", bound=Tuning)


class Finetune(GradientLearner[TuningOptions]):
    """A head on pooled features. The last `trainable_blocks` of the backbone train with it."""

    options_type: ClassVar[type[Tuning]] = Tuning
    needs = ()

    def __init__(self, recipe: Recipe[TuningOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.network = self.new_network()

    @classmethod
    def encoding(cls, recipe: Recipe[TuningOptions]) -> Encoding:
        return Encoding(recipe.backbone.name, recipe.backbone.side, recipe.options.trainable_blocks)

    def new_network(self) -> Network:
        name, blocks = self.recipe.backbone.name, self.options.trainable_blocks
        if blocks == 0 and "patches" in locate(name).abilities:
            return FrozenNetwork(self.regressor(2 * locate(name).width))
        tail = trainable_tail(name, blocks)
        return TunedNetwork(tail, self.regressor(tail.width))

    def parameter_groups(self) -> list[dict[str, Any]]:
        named = dict(self.network.named_parameters())
        pretrained = [named.pop(name) for name in list(named) if name.startswith("tail.")]
        return [
            {"params": list(named.values())},
            {"params": pretrained, "lr": self.loop.backbone_learning_rate},
        ]


METHOD = Finetune
