"""Moment alignment: match the latent's means and coordinate-wise variances. It ignores covariances."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import mse_loss

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access
from streetshift.transfer.methods.training import Batch, Objective, network_method


class Options(Section):
    mean_coefficient: NonNegativeFloat
    variance_coefficient: NonNegativeFloat


def _moments(latent: Tensor) -> tuple[Tensor, Tensor]:
    """Means and population variances. Down a column, `torch.var_mean` is slower."""
    mean = latent.mean(dim=0)
    # The deviations sum to zero, so no gradient would pass through their mean.
    deviations = latent - mean.detach()
    return mean, (deviations * deviations).mean(dim=0)


class Moments(Objective[Options]):
    def loss(self, batch: Batch) -> Tensor:
        source_mean, source_variance = _moments(batch.source)
        target_mean, target_variance = _moments(batch.target)
        mean_gap, variance_gap = (
            mse_loss(source_mean, target_mean),
            mse_loss(source_variance, target_variance),
        )
        return self.options.mean_coefficient * mean_gap + self.options.variance_coefficient * variance_gap


METHOD = network_method(Access.POOL, Moments, Options)
