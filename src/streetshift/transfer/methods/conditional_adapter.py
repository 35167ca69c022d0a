"""The conditional adapter: context scales and shifts the latent, and the latent means are aligned.

The network conditions on context whenever it is given any, which this method's access grants.
"""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import mse_loss

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import Batch, Objective, network_method


class Options(Section):
    coefficient: NonNegativeFloat


class Means(Objective[Options]):
    def loss(self, batch: Batch) -> Tensor:
        return self.options.coefficient * mse_loss(batch.source.mean(dim=0), batch.target.mean(dim=0))


METHOD = network_method(Access.POOL_AND_CONTEXT, Means, Options)
