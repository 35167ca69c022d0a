"""Moment alignment: match the latent's means and coordinate-wise variances. It ignores covariances."""

from pydantic import NonNegativeFloat
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run
from streetshift.transfer.neural.network import predict
from streetshift.transfer.neural.objective import Alignment, mean_gap, variance_gap
from streetshift.transfer.neural.training import fit_network


class Options(Section):
    mean_coefficient: NonNegativeFloat
    variance_coefficient: NonNegativeFloat


class Moments(Alignment):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options

    def loss(self, latents: Tensor) -> Tensor:
        means = self.options.mean_coefficient * mean_gap(latents)
        return means + self.options.variance_coefficient * variance_gap(latents)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Moments(options))


METHOD = Method(Access.POOL, fit, predict, Options)
