"""The encoder and task head of protocol section 4.

On a network this small, autograd's bookkeeping takes a third of an update. So each function here gives
its output and a `Pullback`, which takes the gradient of that output, sets `.grad` on the parameters and
returns the gradient of the input. The tests hold every pullback to autograd.

Layers compute in the type of their input; parameters and their gradients stay in float32.
"""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streetshift.transfer.methods.base import Inputs, Matrix, Weights


def city_balanced_batches(cities: NDArray[np.int64], shape: tuple[int, int], seed: int) -> NDArray[np.int64]:
    """Row indices drawn with replacement: first a city, each equally likely, then one of its rows."""
    generator = np.random.default_rng(seed)
    sizes = np.bincount(cities)
    drawn = generator.integers(len(sizes), size=shape)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(cities, kind="stable")[starts[drawn] + generator.integers(sizes[drawn])]


class Dropout:
    """Each mask is a window, at a random offset, on one long Bernoulli draw.

    Drawing a fresh mask for every layer and update would take a quarter of the training time.
    """

    _OFFSET_BITS = 16

    def __init__(
        self, rate: float, largest: int, seed: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._offsets = random.Random(seed)
        kept = np.random.default_rng(seed).random(largest + 2**self._OFFSET_BITS, dtype=np.float32) >= rate
        self._bank = torch.from_numpy(kept / (1 - rate)).to(device, dtype)
        self.gain = torch.tensor(1 / (1 - rate), device=device)

    def mask(self, shape: torch.Size) -> Tensor:
        """Zero for a dropped unit, and `gain` for a kept one."""
        return self._bank.as_strided(shape, (shape[1], 1), self._offsets.getrandbits(self._OFFSET_BITS))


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


# Chunks that stay in the processor's cache are quicker to score than one large batch.
_CHUNK_ROWS = 1024


class Network(nn.Module):
    label_mean: Tensor
    label_scale: Tensor

    def __init__(self, widths: Sequence[int], head_units: int, outputs: int, context: int) -> None:
        """`widths` runs from the number of features to the size of the latent."""
        super().__init__()
        self._blocks = [Block(a, b, is_first=index == 0) for index, (a, b) in enumerate(pairwise(widths))]
        self.blocks = nn.ModuleList(self._blocks)
        self.head = TwoLayers(widths[-1], head_units, outputs)
        self.conditioner = nn.Linear(context, 2 * widths[-1]) if context else None
        for parameter in self.conditioner.parameters() if self.conditioner else ():
            # Conditioning starts as the identity.
            nn.init.zeros_(parameter)
        self.register_buffer("label_mean", torch.zeros(()))
        self.register_buffer("label_scale", torch.ones(()))

    def encode(
        self, features: Tensor, context: Tensor, dropout: Dropout | None
    ) -> tuple[Tensor, list[Pullback]]:
        """The latent, and the pullbacks of the steps that made it, first to last."""
        latent, pullbacks = features, []
        for block in self._blocks:
            latent, pull = block.run(latent, dropout)
            pullbacks.append(pull)
        if self.conditioner:
            latent, pull = condition(self.conditioner, latent, context)
            pullbacks.append(pull)
        return latent, pullbacks

    @torch.no_grad()
    def outputs(self, features: Tensor, context: Tensor) -> Tensor:
        """Standardised values or logits, in float32."""
        chunks = zip(torch.split(features, _CHUNK_ROWS), torch.split(context, _CHUNK_ROWS), strict=True)
        return torch.cat([self.head.run(self.encode(some, theirs, None)[0])[0] for some, theirs in chunks])

    def to_weights(self) -> Weights:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        layers = [weights[f"blocks.{i}.linear.weight"] for i in range(sum(".linear." in k for k in weights))]
        widths = [layers[0].shape[1], *(len(layer) for layer in layers)]
        outputs, head_units = weights["head.output.weight"].shape
        context = weights["conditioner.weight"].shape[1] if "conditioner.weight" in weights else 0
        network = cls(widths, head_units, outputs, context)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    network = Network.from_weights(weights)
    outputs = network.outputs(torch.tensor(inputs.features), torch.tensor(inputs.context))
    if outputs.shape[1] == 1:
        return (outputs * network.label_scale + network.label_mean).numpy()
    return outputs.softmax(dim=1).numpy()
