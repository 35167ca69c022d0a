"""Moment alignment: match the latent's means and coordinate-wise variances. It ignores covariances."""

from pydantic import NonNegativeFloat
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run
from streetshift.transfer.neural.discrepancy import mean_gap, variance_gap
from streetshift.transfer.neural.network import predict
from streetshift.transfer.neural.training import Objective, fit_network


class Options(Section):
    mean_coefficient: NonNegativeFloat
    variance_coefficient: NonNegativeFloat


class Moments(Objective):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options

    def alignment(self, latents: Tensor, progress: float) -> Tensor:
        means = self.options.mean_coefficient * mean_gap(latents)
        return means + self.options.variance_coefficient * variance_gap(latents)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Moments(options))


METHOD = Method(Access.POOL, fit, predict, Options)
