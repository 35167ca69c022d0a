"""A pretrained network, cut into a frozen part that is cached and a tail that is trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn


class Tail(nn.Module):
    """The blocks after the cut, ending in one pooled vector of `width` numbers a photo."""

    width: int


class Backbone(nn.Module, ABC):
    """`forward` maps a batch of pixels to what is cached: `tokens`, and for some `summary` and `units`."""

    @abstractmethod
    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Run the frozen part."""

    @abstractmethod
    def tail(self) -> Tail:
        """The trainable part. It shares its weights with this backbone."""

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Self:
        """Become as quick as possible under autocast to `dtype`. The tail may no longer train."""
        return self.to(device)


def from_transformers(folder: Path) -> Any:
    # This import takes seconds, and DINOv2 does not need it.
    import transformers

    # Otherwise every worker draws a bar, and reports the ImageNet classifier that we leave out.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(folder, use_safetensors=True, dtype="float32")


def cut(blocks: Iterable[nn.Module], trainable: int) -> tuple[list[nn.Module], list[nn.Module]]:
    """Split off the last `trainable` blocks, or all of them if there are fewer."""
    listed = list(blocks)
    frozen = max(0, len(listed) - trainable)
    return listed[:frozen], listed[frozen:]
