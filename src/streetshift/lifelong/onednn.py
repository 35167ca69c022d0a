"""Matrix products by oneDNN, through the operators that `torch.compile` uses on a CPU.

PyTorch itself lays weights out again at every call, and in float32 calls MKL, which is half as quick on AMD.
"""

from functools import cache

import torch
from torch import Tensor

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
