"""Distances between the source and target halves of latents of shape (2, batch, units)."""

from torch import Tensor


def mean_gap(latents: Tensor) -> Tensor:
    """The mean over coordinates of the squared difference of means."""
    means = latents.float().mean(dim=1)
    return (means[0] - means[1]).square().mean()


def variance_gap(latents: Tensor) -> Tensor:
    """The same for the coordinates' (population) variances."""
    # Tensor.var is several times slower along this axis.
    centred = latents.float() - latents.float().mean(dim=1, keepdim=True)
    return mean_gap(centred * centred)
