"""DINOv2. Its tokens are the class token followed by the patches, row by row.

It also gives a `summary`: the class token and the mean patch token of each of its last blocks.
"""

from typing import Any

import torch
from torch import Tensor, nn

from streetshift.lifelong.backbones.base import Backbone, Tail, cut

SUMMARISED_BLOCKS = 4


def patch_tokens(tokens: Tensor) -> Tensor:
    return tokens[..., 1:, :]


def pool(tokens: Tensor) -> Tensor:
    """The class token and the mean patch token: photos x 2 x width."""
    return torch.stack([tokens[:, 0], patch_tokens(tokens).mean(dim=1)], dim=1)


class Dinov2(Backbone):
    def __init__(self, pretrained: Any, trainable_blocks: int) -> None:
        super().__init__()
        self.embeddings = pretrained.embeddings
        frozen, trainable = cut(pretrained.encoder.layer, trainable_blocks)
        self.frozen = nn.Sequential(*frozen)
        self.trainable = nn.Sequential(*trainable)
        self.norm: nn.LayerNorm = pretrained.layernorm

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        states = [self.embeddings(pixels)]
        for block in [*self.frozen, *self.trainable]:
            states.append(block(states[-1]))
        normed = [self.norm(state).float() for state in states[-SUMMARISED_BLOCKS:]]
        return {
            "tokens": states[len(self.frozen)] if self.trainable else normed[-1],
            "summary": torch.stack([pool(tokens) for tokens in normed], dim=1),
        }

    def tail(self) -> Tail:
        # With no block to train, the cached tokens are already normalised.
        norm = self.norm if self.trainable else nn.Identity()
        return Dinov2Tail(self.trainable, norm, 2 * self.norm.normalized_shape[0])


class Dinov2Tail(Tail):
    def __init__(self, blocks: nn.Sequential, norm: nn.Module, width: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.norm = norm
        self.width = width

    def forward(self, tokens: Tensor) -> Tensor:
        return pool(self.norm(self.blocks(tokens))).flatten(1)
