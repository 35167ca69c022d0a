"""DualPrompt (Wang et al. 2022): learnt key and value prefixes inside the frozen backbone."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import OwnBackbone, Recipe
from streetshift.lifelong.methods.gradient import GradientLearner
from streetshift.lifelong.methods.networks import Network, Regressor
from streetshift.vision.backbones.load import load_backbone
from streetshift.vision.backbones.locate import locate
from streetshift.vision.tokens import Encoding, Photo, stack_features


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


class PromptedNetwork(Network):
    # For each city, the sum of its photos' queries. Only the direction is matched.
    keys: Tensor

    def __init__(self, backbone: str, options: DualPromptOptions, regressor: Regressor) -> None:
        super().__init__(regressor)
        found = locate(backbone)
        self.options = options
        # Not a submodule, so that the frozen weights are neither trained nor saved.
        self.frozen_tail = load_backbone(backbone, found.blocks).tail
        shape = (2, options.length, found.width)
        self.shared = nn.Parameter(torch.empty(len(options.shared_blocks), *shape).uniform_(-1, 1))
        self.by_city = nn.ParameterList()
        self.register_buffer("keys", torch.empty(0, found.width))
        self.training_city = 0

    def add_city(self) -> None:
        """The new city's prompt starts from the last one."""
        if self.by_city:
            start = self.by_city[-1].detach().clone()
        else:
            start = self.shared.new_empty(len(self.options.city_blocks), *self.shared.shape[1:]).uniform_(
                -1, 1
            )
        self.by_city.append(nn.Parameter(start))
        self.keys = functional.pad(self.keys, (0, 0, 0, 1))

    def queries(self, photos: Sequence[Photo]) -> Tensor:
        """The direction of each photo's unprompted class token."""
        return functional.normalize(self.summaries(photos)[:, 0], dim=1)

    def matching_city(self, photos: Sequence[Photo]) -> Tensor:
        return (
            (self.queries(photos)[:, None] * functional.normalize(self.keys, dim=1)).sum(dim=2).argmax(dim=1)
        )

    def features(self, photos: Sequence[Photo]) -> Tensor:
        # In training the city is known. Afterwards each photo finds its prompt by the keys alone.
        if self.training:
            prompts = self.by_city[self.training_city].expand(len(photos), -1, -1, -1, -1)
        else:
            prompts = torch.stack(list(self.by_city))[self.matching_city(photos)]
        return self.over_tokens(photos, lambda tokens, rows: self._encode(tokens, prompts[rows]))

    def _encode(self, embedded: list[Tensor], city_prompts: Tensor) -> Tensor:
        tokens = stack_features(embedded, self.device)
        shared_prompts = self.shared.expand(len(tokens), -1, -1, -1, -1)
        prefixes = dict(zip(self.options.shared_blocks, shared_prompts.unbind(1), strict=True))
        prefixes |= zip(self.options.city_blocks, city_prompts.unbind(1), strict=True)
        features: Tensor = self.frozen_tail().to(self.device)(tokens, prefixes)
        return features


class DualPrompt(GradientLearner[DualPromptOptions]):
    options_type = DualPromptOptions
    needs = ("patches", "prefixes")
    network: PromptedNetwork

    def __init__(self, recipe: Recipe[DualPromptOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        name = recipe.backbone.name
        self.network = PromptedNetwork(name, recipe.options, self.regressor(2 * locate(name).width))

    @classmethod
    def encoding(cls, recipe: Recipe[DualPromptOptions]) -> Encoding:
        # Prompts change every block's input, so only the patch embedding can be cached.
        return Encoding(recipe.backbone.name, recipe.backbone.side, locate(recipe.backbone.name).blocks)

    @classmethod
    def check_backbone(cls, recipe: Recipe[DualPromptOptions]) -> None:
        super().check_backbone(recipe)
        name, deepest = recipe.backbone.name, max(recipe.options.shared_blocks + recipe.options.city_blocks)
        if deepest >= (blocks := locate(name).blocks):
            raise UserError(f"DualPrompt prompts block {deepest}, but {name} has {blocks} blocks.")

    def add_city(self, city: str) -> None:
        super().add_city(city)
        self.network.add_city()

    def begin(self, turn: Turn) -> Examples:
        network = self.network
        network.training_city = self.cities.index(turn.city)
        # The matching loss, 1 - cos(query, key), involves nothing else, and the sum is its minimum.
        queries = self.infer(network.queries, turn.train.photos)
        network.keys[network.training_city] += queries.sum(dim=0).to(network.device)
        return turn.train

    def parameter_groups(self) -> list[dict[str, Any]]:
        prompts = [self.network.shared, self.network.by_city[self.network.training_city]]
        return [
            {"params": list(self.network.regressor.parameters())},
            {"params": prompts, "lr": self.options.prompt_learning_rate},
        ]


METHOD = DualPrompt
