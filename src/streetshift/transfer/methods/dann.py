"""DANN: a discriminator learns to tell source from target, and the encoder to defeat it."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import Batch, Objective, network_method


class Options(Section):
    coefficient: NonNegativeFloat
    discriminator_units: PositiveInt


class GradientReversal(torch.autograd.Function):
    """The identity, whose gradient is multiplied by minus `strength`."""

    @staticmethod
    def forward(context: Any, latent: Tensor, strength: float) -> Tensor:
        context.strength = strength
        return latent.view_as(latent)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -context.strength * gradient, None


def reversal_strength(progress: float) -> float:
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Adversary(Objective[Options]):
    def __init__(self, options: Options, latent_units: int) -> None:
        super().__init__(options, latent_units)
        units = options.discriminator_units
        self.discriminator = nn.Sequential(nn.Linear(latent_units, units), nn.ReLU(), nn.Linear(units, 1))

    def loss(self, batch: Batch) -> Tensor:
        latent = torch.cat([batch.source, batch.target])
        reverse: Any = GradientReversal.apply
        logits = self.discriminator(reverse(latent, reversal_strength(batch.progress)))
        is_target = torch.ones_like(logits)
        is_target[: len(batch.source)] = 0
        return self.options.coefficient * binary_cross_entropy_with_logits(logits, is_target)


METHOD = network_method(Access.POOL, Adversary, Options)
