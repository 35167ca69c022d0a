"""The encoder and task head of protocol section 4."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from streetshift.transfer.method import Inputs, Matrix, Weights
from streetshift.transfer.neural.layers import Block, Pullback, TwoLayers, condition
from streetshift.transfer.neural.sampling import Dropout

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
