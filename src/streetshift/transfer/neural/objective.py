"""How a method changes training."""

import torch
from torch import Tensor, nn


class Objective(nn.Module):
    """Plain supervised training. Any parameters of a subclass are trained but not saved.

    `latents` has the shape (2, batch, units): the source batch, then the target batch.
    """

    def perturb(self, features: Tensor) -> Tensor:
        """The batch as the network will see it."""
        return features

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        """What the method adds to the task's gradient. It also sets `.grad` on its own parameters."""
        return torch.zeros_like(latents)


class Moments(Objective):
    """The loss is the weighted sum of two gaps between the source and target batches.

    Each is a mean over coordinates of a squared difference: of means, and of (population) variances.
    """

    def __init__(self, mean_weight: float, variance_weight: float) -> None:
        super().__init__()
        self.mean_weight, self.variance_weight = mean_weight, variance_weight

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        _, batch, units = latents.shape
        # Float32 throughout: the gaps are small differences of large sums.
        exact = latents.to(torch.float32, copy=True)
        means = exact.sum(dim=1, keepdim=True).div_(batch)
        gradient = (means - means.flip(0)).mul_(2 * self.mean_weight / (batch * units))
        if not self.variance_weight:
            return torch.empty_like(latents).copy_(gradient)
        centred = exact.sub_(means)
        variances = (centred * centred).sum(dim=1, keepdim=True).div_(batch)
        slope = (variances - variances.flip(0)).mul_(4 * self.variance_weight / (batch * units))
        return torch.addcmul(gradient, centred, slope, out=centred).to(latents.dtype)
