"""The encoder and task head of protocol section 4, as a function of their named weights.

Saved weights therefore predict as they are: no layers are built, and no random numbers drawn.
Hidden layers compute in the type of their input. Weights and outputs stay in float32.
"""

import random
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streetshift.settings.transfer import Architecture
from streetshift.transfer.methods.base import FitData, Inputs, Matrix, Weights

# Chunks that stay in the processor's cache are quicker to score than one large batch.
_CHUNK_ROWS = 1024
_NORM = ("running_mean", "running_var", "weight", "bias")
_OFFSET_BITS = 16


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    outputs = Network(weights).outputs(torch.tensor(inputs.features), torch.tensor(inputs.context))
    if outputs.shape[1] == 1:
        return np.asarray(outputs.numpy() * weights["label_scale"] + weights["label_mean"])
    return outputs.softmax(dim=1).numpy()


def initial_weights(data: FitData, architecture: Architecture) -> Weights:
    """As PyTorch's own layers draw them."""
    train, latent_units = data.train, architecture.encoder_units[-1]
    layers: dict[str, nn.Module] = {}
    for block, (inputs, units) in enumerate(pairwise((train.features.shape[1], *architecture.encoder_units))):
        # BatchNorm would subtract any bias.
        layers[f"blocks.{block}.linear"] = nn.Linear(inputs, units, bias=False)
        layers[f"blocks.{block}.norm"] = nn.BatchNorm1d(units)
    layers["head.hidden"] = nn.Linear(latent_units, architecture.head_units)
    layers["head.output"] = nn.Linear(architecture.head_units, max(data.classes, 1))
    if columns := train.context.shape[1]:
        layers["conditioner"] = nn.Linear(columns, 2 * latent_units)
        for parameter in layers["conditioner"].parameters():
            # Conditioning starts as the identity.
            nn.init.zeros_(parameter)
    mean, scale = (0, 1) if data.classes else (train.labels.mean(), train.labels.std() or 1)
    return {"label_mean": np.array(mean, np.float32), "label_scale": np.array(scale, np.float32)} | {
        name: tensor.numpy()
        for prefix, layer in layers.items()
        for name, tensor in layer.state_dict(prefix=f"{prefix}.").items()
    }


class Dropout:
    """Each mask is a window, at a random offset, on one long Bernoulli draw.

    Drawing a fresh mask for every layer and update would take a quarter of the training time.
    """

    def __init__(
        self, rate: float, largest: int, seed: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._offsets = random.Random(seed)
        kept = np.random.default_rng(seed).random(largest + 2**_OFFSET_BITS, dtype=np.float32) >= rate
        self._bank = torch.from_numpy(kept / (1 - rate)).to(device, dtype)

    def mask(self, shape: torch.Size) -> Tensor:
        """Zero for a dropped unit, and 1 / (1 - rate) for a kept one."""
        return self._bank.as_strided(shape, (shape[1], 1), self._offsets.getrandbits(_OFFSET_BITS))


class Network:
    """Blocks of linear, BatchNorm, dropout and ReLU; any conditioning; and a head with one hidden layer."""

    def __init__(self, weights: Weights, device: torch.device | str = "cpu") -> None:
        self.tensors = {name: torch.tensor(array, device=device) for name, array in weights.items()}
        self._blocks = [f"blocks.{block}" for block in range(sum(".linear." in name for name in weights))]

    def parameters(self) -> list[Tensor]:
        """The tensors that are trained, which from now on track gradients."""
        trained = (tensor for name, tensor in self.tensors.items() if name.endswith((".weight", ".bias")))
        return [tensor.requires_grad_() for tensor in trained]

    def encode(self, features: Tensor, context: Tensor, dropout: Dropout | None = None) -> Tensor:
        """Passing `dropout` means training: BatchNorm then uses and tracks the batch's statistics."""
        latent = features
        for block in self._blocks:
            mean, variance, gain, bias = (self.tensors[f"{block}.norm.{part}"] for part in _NORM)
            latent = self._linear(f"{block}.linear", latent)
            latent = functional.batch_norm(latent, mean, variance, gain, bias, training=dropout is not None)
            latent = (latent.mul_(dropout.mask(latent.shape)) if dropout else latent).relu_()
        if "conditioner.weight" not in self.tensors:
            return latent
        scale, shift = self._linear("conditioner", context).chunk(2, dim=1)
        # latent * (1 + scale) + shift, without rounding a small scale away in bfloat16.
        return torch.addcmul(latent + shift, latent, scale)

    def head(self, latent: Tensor) -> Tensor:
        """One column of standardised values, or one of logits a class."""
        # So narrow a product is quicker in float32, and the outputs are then not rounded.
        return self._linear("head.output", self._linear("head.hidden", latent).relu_().float())

    @torch.no_grad()
    def outputs(self, features: Tensor, context: Tensor) -> Tensor:
        chunks = zip(torch.split(features, _CHUNK_ROWS), torch.split(context, _CHUNK_ROWS), strict=True)
        return torch.cat([self.head(self.encode(*chunk)) for chunk in chunks])

    def weights(self) -> Weights:
        return {name: tensor.numpy(force=True).copy() for name, tensor in self.tensors.items()}

    def _linear(self, layer: str, inputs: Tensor) -> Tensor:
        weight, bias = self.tensors[f"{layer}.weight"].to(inputs.dtype), self.tensors.get(f"{layer}.bias")
        if weight.shape[1] % 16:
            # Products of an awkward width are slow. In this layout, the gradient's is the units'.
            weight = weight.t().contiguous().t()
        return functional.linear(inputs, weight, None if bias is None else bias.to(inputs.dtype))
