"""Linear layers over pretrained weights: one that can train, and a quicker one that cannot."""

import torch
from torch import Tensor, nn
from torch.nn import functional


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
        if _has_onednn(device, dtype):
            return _PackedLinear(weight.contiguous(), bias)
        return Linear(weight, bias).requires_grad_(False)


def _has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether oneDNN has x86 kernels for this precision here. For bfloat16 it needs AVX-512."""
    instructions = "avx512_bw" if dtype == torch.bfloat16 else "avx2"
    built = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(device.type == "cpu" and built and torch.cpu.get_capabilities().get(instructions))


class _PackedLinear(nn.Module):
    """Weights laid out once for oneDNN, by the operators that `torch.compile` uses for frozen layers.

    PyTorch otherwise lays them out at every call, and in float32 calls MKL, which is half as quick on AMD.
    """

    # The layout is tuned for one photo's tokens, and is right for any number.
    _TYPICAL_ROWS = 256

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, self._TYPICAL_ROWS)
        self.bias = bias

    def forward(self, inputs: Tensor) -> Tensor:
        cast = inputs.to(self.bias.dtype)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(cast, self.packed, self.bias, "none", [], "")
        return outputs
