"""Source-only augmentation: Gaussian noise on the standardised features."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import Objective, network_method


class Options(Section):
    noise_scale: NonNegativeFloat


class Noise(Objective[Options]):
    def perturb(self, features: Tensor) -> Tensor:
        return features.add(torch.randn_like(features), alpha=self.options.noise_scale)


METHOD = network_method(Access.SOURCE, Noise, Options)
