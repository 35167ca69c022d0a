"""The conditional adapter: context scales and shifts the latent, and the latent means are aligned.

The network conditions on context whenever it is given any, which this method's access grants.
"""

from pydantic import NonNegativeFloat
from torch import Tensor

from streetshift.settings.base import Section
from streetshift.transfer.method import Access, FitData, Fitted, Method, Run
from streetshift.transfer.neural.network import predict
from streetshift.transfer.neural.objective import Alignment, mean_gap
from streetshift.transfer.neural.training import fit_network


class Options(Section):
    coefficient: NonNegativeFloat


class Means(Alignment):
    def __init__(self, coefficient: float) -> None:
        super().__init__()
        self.coefficient = coefficient

    def loss(self, latents: Tensor) -> Tensor:
        return self.coefficient * mean_gap(latents)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    return fit_network(data, run, lambda: Means(options.coefficient))


METHOD = Method(Access.POOL_AND_CONTEXT, fit, predict, Options)
