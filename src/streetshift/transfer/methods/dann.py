"""DANN: a discriminator learns to tell source from target, and the encoder to defeat it."""

import math

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, Run
from streetshift.transfer.methods.network import TwoLayers, predict
from streetshift.transfer.methods.training import Objective, fit_network


class Options(Section):
    coefficient: NonNegativeFloat
    discriminator_units: PositiveInt


def reversal_strength(progress: float) -> float:
    return 2 / (1 + math.exp(-10 * progress)) - 1


class Adversary(Objective):
    def __init__(self, latent_units: int, options: Options) -> None:
        super().__init__()
        self.coefficient = options.coefficient
        self.discriminator = TwoLayers(latent_units, options.discriminator_units, 1)

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        """The loss is `coefficient` times the mean cross-entropy of "this row is from the target"."""
        logits, pull = self.discriminator.run(latents.flatten(0, 1))
        errors = logits.sigmoid_()
        errors[latents.shape[1] :].sub_(1)
        gradient = pull(errors.mul_(self.coefficient / errors.shape[0]))
        # The discriminator descends that loss at full strength; only the encoder's share is reversed.
        return gradient.mul_(-reversal_strength(progress)).view_as(latents)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Adversary(run.network.encoder_units[-1], options))


METHOD = Method(Access.POOL, fit, predict, Options)
