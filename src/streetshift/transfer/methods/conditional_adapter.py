"""The conditional adapter: context scales and shifts the latent, and the latent means are aligned.

The network conditions on context whenever it is given any, which this method's access grants.
"""

from pydantic import NonNegativeFloat

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access, FitData, Fitted, Method, Run
from streetshift.transfer.methods.network import predict
from streetshift.transfer.methods.training import Moments, fit_network


class Options(Section):
    coefficient: NonNegativeFloat


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Moments(options.coefficient, variance_weight=0))


METHOD = Method(Access.POOL_AND_CONTEXT, fit, predict, Options)
