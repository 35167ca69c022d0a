"""A pretrained network, cut into a frozen part that is cached and a tail that is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from torch import Tensor, nn


class Tail(nn.Module):
    """The blocks after the cut, ending in one pooled vector of `width` numbers a photo."""

    width: int


class Backbone(nn.Module, ABC):
    """`forward` maps a batch of pixels to what is cached: `tokens`, and for some `summary`."""

    @abstractmethod
    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Run the frozen part."""

    @abstractmethod
    def tail(self) -> Tail:
        """The trainable part. It shares its weights with this backbone."""


def cut(blocks: Iterable[nn.Module], trainable: int) -> tuple[list[nn.Module], list[nn.Module]]:
    """Split off the last `trainable` blocks, or all of them if there are fewer."""
    listed = list(blocks)
    frozen = max(0, len(listed) - trainable)
    return listed[:frozen], listed[frozen:]
