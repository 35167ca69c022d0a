"""DANN: a discriminator learns to tell source from target, and the encoder to defeat it."""

import math
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from streetshift.settings.base import Section
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run
from streetshift.transfer.neural.network import predict, two_layers
from streetshift.transfer.neural.training import Objective, fit_network


class Options(Section):
    coefficient: NonNegativeFloat
    discriminator_units: PositiveInt


def reversal_strength(progress: float) -> float:
    return 2 / (1 + math.exp(-10 * progress)) - 1


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, latents: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return latents.view_as(latents)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] * -ctx.strength, None


class Adversary(Objective):
    def __init__(self, latent_units: int, options: Options) -> None:
        super().__init__()
        self.coefficient = options.coefficient
        self.discriminator = two_layers(latent_units, options.discriminator_units, 1)

    def alignment(self, latents: Tensor, progress: float) -> Tensor:
        reversed_latents = _ReverseGradient.apply(latents, reversal_strength(progress))  # type: ignore[no-untyped-call]
        logits = self.discriminator(reversed_latents.flatten(0, 1)).float().view(2, -1)
        is_target = torch.arange(2.0, device=logits.device)[:, None].expand_as(logits)
        return self.coefficient * nn.functional.binary_cross_entropy_with_logits(logits, is_target)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Adversary(run.network.encoder_units[-1], options))


METHOD = Method(Access.POOL, fit, predict, Options)
