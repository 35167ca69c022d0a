"""A pretrained network, cut into a frozen part that is cached and a tail that is trained.

Every vision transformer gives the same three fields for a photo:

- `tokens`: one token for the whole photo, then the patches row by row. Registers are left out.
  If there are blocks to train, it is their input instead, which only the backbone's own tail can read.
- `summary`: that first token, and the mean patch.
- `units`: the last block's feed-forward hidden units, averaged over the patches.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

Config = Mapping[str, Any]
Weights = Mapping[str, Tensor]


class Tail(nn.Module):
    """The blocks after the cut: a batch of cached `tokens` to one vector of `width` numbers a photo."""

    width: int


class Backbone(nn.Module, ABC):
    """`forward` maps a batch of pixels to the fields that are cached."""

    @abstractmethod
    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Run the frozen part."""

    @abstractmethod
    def tail(self) -> Tail:
        """The trainable part. Copy it before training it: it may share its weights with this backbone."""

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Become as quick as possible under autocast to `dtype`. The tail may no longer train."""
        return self.to(device)


def patch_tokens(tokens: Tensor) -> Tensor:
    return tokens[..., 1:, :]


def pool(tokens: Tensor) -> Tensor:
    """The photo's own token and its mean patch: photos x 2 x width."""
    return torch.stack([tokens[:, 0], patch_tokens(tokens).mean(dim=1)], dim=1)


def cut(blocks: Iterable[nn.Module], trainable: int) -> tuple[list[nn.Module], list[nn.Module]]:
    """Split off the last `trainable` blocks, or all of them if there are fewer."""
    listed = list(blocks)
    frozen = max(0, len(listed) - trainable)
    return listed[:frozen], listed[frozen:]
