"""Matrix products by oneDNN, through the operators that `torch.compile` uses on a CPU.

PyTorch itself lays weights out again at every call, and in float32 calls MKL, which is half as quick on AMD.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

# A packed layout is tuned for one photo's tokens, and is right for any number.
_TYPICAL_ROWS = 256


@cache
def serves(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether it has x86 kernels for this precision here. For bfloat16 it needs AVX-512."""
    instructions = "avx512_bw" if dtype == torch.bfloat16 else "avx2"
    built = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(device.type == "cpu" and built and torch.cpu.get_capabilities().get(instructions))


def pack(weight: Tensor) -> Tensor:
    """A weight in the layout that `linear` reads fastest."""
    if not serves(weight.device, weight.dtype):
        return weight
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return packed


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` in the weight's precision, on any device, where no gradient is needed."""
    inputs = inputs.to(weight.dtype)
    if not serves(weight.device, weight.dtype):
        return torch.nn.functional.linear(inputs, weight, bias)
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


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
        return FrozenLinear(pack(weight), bias)


class FrozenLinear(nn.Module):
    def __init__(self, packed: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.packed, self.bias = packed, bias

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.packed, self.bias)
