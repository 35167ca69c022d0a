"""Layers that return their own backward pass.

On a network this small, autograd's bookkeeping takes a third of an update. So each function here gives
its output and a `Pullback`, which takes the gradient of that output, sets `.grad` on the parameters and
returns the gradient of the input. The tests hold every pullback to autograd.

Layers compute in the type of their input; parameters and their gradients stay in float32.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from streetshift.transfer.neural.sampling import Dropout

Pullback = Callable[[Tensor], Tensor]

_MOMENTUM, _EPSILON = 0.1, 1e-5
_relu_backward = torch.ops.aten.threshold_backward.grad_input
_batch_norm_backward = torch.ops.aten.native_batch_norm_backward.default


def linear(layer: nn.Linear, inputs: Tensor, *, is_first: bool = False) -> tuple[Tensor, Pullback]:
    """Nothing lies before a first layer, so its pullback skips the gradient of the input."""
    weight, bias = layer.weight, layer.bias
    cast = weight.to(inputs.dtype)

    def pull(gradient: Tensor) -> Tensor:
        if is_first:
            # The number of features is arbitrary, and bfloat16 products are slow when their width is awkward.
            weight.grad = inputs.t().mm(gradient).t().contiguous().float()
        else:
            weight.grad = gradient.t().mm(inputs).float()
        if bias is not None:
            bias.grad = gradient.sum(dim=0, dtype=torch.float32)
        return gradient if is_first else gradient.mm(cast)

    return nn.functional.linear(inputs, cast, None if bias is None else bias.to(inputs.dtype)), pull


class TwoLayers(nn.Module):
    """Linear, ReLU, linear."""

    def __init__(self, inputs: int, units: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, units)
        self.output = nn.Linear(units, outputs)

    def run(self, inputs: Tensor) -> tuple[Tensor, Pullback]:
        hidden, pull_hidden = linear(self.hidden, inputs)
        # So narrow a product is quicker in float32, and the outputs are then not rounded.
        outputs, pull_output = linear(self.output, hidden.relu_().float())

        def pull(gradient: Tensor) -> Tensor:
            return pull_hidden(_where_active(pull_output(gradient).to(inputs.dtype), hidden))

        return outputs, pull


class Block(nn.Module):
    """Linear, BatchNorm, ReLU and dropout."""

    def __init__(self, inputs: int, units: int, *, is_first: bool) -> None:
        super().__init__()
        # BatchNorm would subtract any bias.
        self.linear = nn.Linear(inputs, units, bias=False)
        self.norm = nn.BatchNorm1d(units)
        self.is_first = is_first

    def run(self, inputs: Tensor, dropout: Dropout | None) -> tuple[Tensor, Pullback]:
        """Passing `dropout` means training: BatchNorm then uses and tracks the batch's statistics."""
        norm, training = self.norm, dropout is not None
        scale, shift = norm.weight, norm.bias
        raw, pull_linear = linear(self.linear, inputs, is_first=self.is_first)
        outputs, mean, inverse_deviation = torch.native_batch_norm(
            raw, scale, shift, norm.running_mean, norm.running_var, training, _MOMENTUM, _EPSILON
        )
        if dropout:
            outputs.mul_(dropout.mask(outputs.shape))
        outputs.relu_()

        def pull(gradient: Tensor) -> Tensor:
            assert dropout is not None
            # Dropout needs no pass of its own: a dropped unit is an inactive one, and BatchNorm's
            # pullback is linear, so the gain of the kept units can go on its small vectors.
            gradient, of_scale, of_shift = _batch_norm_backward(
                *(_where_active(gradient, outputs), raw, scale * dropout.gain, None, None),
                *(mean, inverse_deviation, True, _EPSILON, (True, True, True)),
            )
            scale.grad, shift.grad = of_scale.mul_(dropout.gain), of_shift.mul_(dropout.gain)
            return pull_linear(gradient)

        return outputs, pull


def condition(layer: nn.Linear, latent: Tensor, context: Tensor) -> tuple[Tensor, Pullback]:
    """Feature-wise scale and shift: latent * (1 + scale) + shift, both linear in the context."""
    both, pull_linear = linear(layer, context, is_first=True)
    scale, shift = both.chunk(2, dim=1)

    def pull(gradient: Tensor) -> Tensor:
        pull_linear(torch.cat([gradient * latent, gradient], dim=1))
        return torch.addcmul(gradient, gradient, scale)

    return torch.addcmul(latent + shift, latent, scale), pull


def _where_active(gradient: Tensor, activations: Tensor) -> Tensor:
    """ReLU's pullback, in place."""
    _relu_backward(gradient, activations, 0, grad_input=gradient)
    return gradient
