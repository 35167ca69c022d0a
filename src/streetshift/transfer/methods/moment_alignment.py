"""Moment alignment: match the latent's means and coordinate-wise variances. It ignores covariances."""

from pydantic import NonNegativeFloat

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, Run
from streetshift.transfer.methods.network import predict
from streetshift.transfer.methods.training import Moments, fit_network


class Options(Section):
    mean_coefficient: NonNegativeFloat
    variance_coefficient: NonNegativeFloat


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Moments(options.mean_coefficient, options.variance_coefficient))


METHOD = Method(Access.POOL, fit, predict, Options)
