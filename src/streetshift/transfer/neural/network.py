"""The encoder and task head of protocol section 4."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streetshift.transfer.method import Inputs, Matrix, Weights
from streetshift.transfer.neural.sampling import Dropout

_CHUNK_ROWS = 1024


class Block(nn.Module):
    """Linear, BatchNorm, ReLU and dropout."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        # BatchNorm would subtract any bias.
        self.linear = nn.Linear(inputs, units, bias=False)
        self.norm = nn.BatchNorm1d(units)

    def forward(self, inputs: Tensor, dropout: Dropout | None) -> Tensor:
        norm, gain = self.norm, dropout.gain if dropout else 1.0
        # Dropout costs no pass of its own backwards: its gain goes into BatchNorm's scale and shift,
        # and a unit zeroed before the ReLU gets no gradient from it.
        outputs = nn.functional.batch_norm(
            nn.functional.linear(inputs, self.linear.weight),
            norm.running_mean,
            norm.running_var,
            norm.weight * gain,
            norm.bias * gain,
            training=dropout is not None,
        )
        if dropout:
            outputs.detach().mul_(dropout.mask(outputs.shape))
        return outputs.relu_()


class Network(nn.Module):
    label_mean: Tensor
    label_scale: Tensor

    def __init__(self, widths: Sequence[int], head_units: int, outputs: int, context: int) -> None:
        """`widths` runs from the number of features to the size of the latent."""
        super().__init__()
        self.blocks = nn.ModuleList(Block(inputs, units) for inputs, units in pairwise(widths))
        self.head = two_layers(widths[-1], head_units, outputs)
        # Zeros, so that conditioning starts as the identity.
        self.condition_weight = nn.Parameter(torch.zeros(2 * widths[-1], context))
        self.condition_bias = nn.Parameter(torch.zeros(2 * widths[-1] if context else 0))
        self.register_buffer("label_mean", torch.zeros(()))
        self.register_buffer("label_scale", torch.ones(()))

    def encode(self, features: Tensor, context: Tensor, dropout: Dropout | None = None) -> Tensor:
        """The latent. Passing `dropout` means training: BatchNorm then uses and tracks the batch."""
        latent = features
        for block in self.blocks:
            latent = block.forward(latent, dropout)
        if context.shape[1]:
            film = nn.functional.linear(context, self.condition_weight, self.condition_bias)
            scale, shift = film.chunk(2, dim=1)
            latent = torch.addcmul(latent + shift, latent, scale)
        return latent

    def loss(self, latent: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        outputs = self.head(latent).float()
        if labels.is_floating_point():
            standardised = (labels - self.label_mean) / self.label_scale
            return nn.functional.mse_loss(outputs.squeeze(1), standardised, reduction=reduction)
        return nn.functional.cross_entropy(outputs, labels, reduction=reduction)

    def to_weights(self) -> Weights:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        layers = [weights[f"blocks.{i}.linear.weight"] for i in range(sum(".linear." in k for k in weights))]
        widths = [layers[0].shape[1], *(len(layer) for layer in layers)]
        outputs, head_units = weights["head.2.weight"].shape
        network = cls(widths, head_units, outputs, weights["condition_weight"].shape[1])
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def in_chunks(columns: Sequence[NDArray[Any]], device: torch.device) -> Iterator[list[Tensor]]:
    """Chunks that stay in the processor's cache are quicker to score than one large batch."""
    for start in range(0, max(len(columns[0]), 1), _CHUNK_ROWS):
        yield [torch.tensor(column[start : start + _CHUNK_ROWS], device=device) for column in columns]


@torch.no_grad()
def predict(weights: Weights, inputs: Inputs) -> Matrix:
    network = Network.from_weights(weights)
    chunks = in_chunks([inputs.features, inputs.context], torch.device("cpu"))
    outputs = torch.cat([network.head(network.encode(features, context)) for features, context in chunks])
    if outputs.shape[1] == 1:
        return (outputs * network.label_scale + network.label_mean).numpy()
    return outputs.softmax(dim=1).numpy()
