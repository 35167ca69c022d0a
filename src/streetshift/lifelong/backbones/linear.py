"""Linear layers over pretrained weights: one that can train, and a quicker one that cannot."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetshift.lifelong import onednn


class Linear(nn.Module):
    """Unlike `nn.Linear`, it spends no time or random numbers on weights that would be overwritten."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.weight, self.bias)

    def frozen(self, device: torch.device, dtype: torch.dtype, scale: Tensor | float = 1.0) -> nn.Module:
        """This layer with its outputs multiplied by `scale`, cast once rather than at every call."""
        weight, bias = ((values.detach().t() * scale).t().to(device, dtype) for values in self.parameters())
        return _FrozenLinear(onednn.pack(weight), bias)


class _FrozenLinear(nn.Module):
    def __init__(self, packed: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.packed, self.bias = packed, bias

    def forward(self, inputs: Tensor) -> Tensor:
        return onednn.linear(inputs, self.packed, self.bias)
