"""Source-only augmentation: Gaussian noise on the standardised features."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, Run
from streetshift.transfer.methods.network import predict
from streetshift.transfer.methods.training import Objective, fit_network


class Options(Section):
    noise_scale: NonNegativeFloat


class Noise(Objective):
    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def perturb(self, features: Tensor) -> Tensor:
        return features.add(torch.randn_like(features), alpha=self.scale)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Noise(options.noise_scale))


METHOD = Method(Access.SOURCE, fit, predict, Options)
