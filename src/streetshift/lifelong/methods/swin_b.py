"""Swin-B (Liu et al. 2021): one backbone, fine-tuned on each city in turn, and a head a city."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.finetune import Finetune, OwnBackboneTuning
from streetshift.lifelong.methods.networks import Regressor, TunedNetwork
from streetshift.vision.backbones.base import Tail
from streetshift.vision.backbones.load import trainable_tail
from streetshift.vision.tokens import Photo


class HeadPerCity(TunedNetwork):
    """`regressor` is the newest city's head. A city without a head gets the mean of them all."""

    def __init__(self, tail: Tail, regressor: Regressor, cities: Sequence[str]) -> None:
        super().__init__(tail, regressor)
        self.cities = cities
        self.earlier = nn.ModuleList()

    @property
    def heads(self) -> list[nn.Module]:
        return [*self.earlier, self.regressor]

    def forward(self, photos: Sequence[Photo]) -> Tensor:
        features = self.features(photos)
        by_head = torch.stack([head(features) for head in self.heads], dim=1)
        own = torch.tensor([[photo.city == city for city in self.cities] for photo in photos])
        used = (own | ~own.any(dim=1, keepdim=True)).to(by_head)[..., None]
        return (by_head * used).sum(dim=1) / used.sum(dim=1)


class SwinB(Finetune[OwnBackboneTuning]):
    options_type = OwnBackboneTuning
    family = "swin"
    network: HeadPerCity

    def new_network(self) -> HeadPerCity:
        tail = trainable_tail(self.recipe.backbone.name, self.options.trainable_blocks)
        return HeadPerCity(tail, self.regressor(tail.width), self.cities)

    def add_city(self, city: str) -> None:
        if self.cities:
            # The last head is set aside as it is, and the new one starts from it.
            self.network.earlier.append(copy.deepcopy(self.network.regressor))
        super().add_city(city)

    def begin(self, turn: Turn) -> Examples:
        for city, head in zip(self.cities, self.network.heads, strict=True):
            head.requires_grad_(city == turn.city)
        return turn.train


METHOD = SwinB
