"""Elastic weight consolidation (Kirkpatrick et al. 2017)."""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.finetune import Finetune, Tuning
from streetshift.lifelong.methods.networks import Network
from streetshift.vision.tokens import Photo


class EwcOptions(Tuning):
    strength: NonNegativeFloat
    fisher_photos: PositiveInt


def fisher_diagonal(network: Network, photos: Sequence[Photo]) -> Tensor:
    """Mean over photos of the squared gradient of each output, summed over outputs.

    This is the Fisher information of a unit-variance Gaussian about the outputs. Squared loss
    gradients would vanish on just the photos that the model has learnt.
    """
    parameters = list(network.eval().parameters())
    total = torch.zeros_like(parameters_to_vector(parameters))
    for photo in photos:
        for output in network([photo])[0]:
            gradients = torch.autograd.grad(output, parameters, retain_graph=True)
            total += torch.cat([gradient.flatten() for gradient in gradients]).square()
    return total / len(photos)


class Ewc(Finetune[EwcOptions]):
    """Each city adds a quadratic penalty. Their sum is one quadratic, which is what is kept."""

    options_type = EwcOptions
    importance: Tensor
    centre: Tensor

    def __init__(self, recipe: Recipe[EwcOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.register_buffer("importance", torch.zeros_like(self._weights()))
        self.register_buffer("centre", torch.zeros_like(self._weights()))

    def loss(self, batch: Examples) -> Tensor:
        drift = (self.importance * (self._weights() - self.centre).square()).sum()
        return super().loss(batch) + self.options.strength / 2 * drift

    def finish(self, turn: Turn) -> None:
        fisher = fisher_diagonal(self.network, turn.train.sample(self.options.fisher_photos).photos)
        self.importance = self.importance + fisher
        self.centre = self.centre.lerp(self._weights().detach(), (fisher / self.importance).nan_to_num())

    def _weights(self) -> Tensor:
        return parameters_to_vector(self.network.parameters())


METHOD = Ewc
