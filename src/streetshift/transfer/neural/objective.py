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


class Alignment(Objective):
    """An objective that is simply a loss on the latents."""

    def loss(self, latents: Tensor) -> Tensor:
        raise NotImplementedError

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        with torch.enable_grad():
            leaf = latents.detach().float().requires_grad_()
            gradient, *own = torch.autograd.grad(self.loss(leaf), [leaf, *self.parameters()])
        for parameter, of_parameter in zip(self.parameters(), own, strict=True):
            parameter.grad = of_parameter.contiguous()
        return gradient.to(latents.dtype).contiguous()


def mean_gap(latents: Tensor) -> Tensor:
    """The mean over coordinates of the squared difference between the source and target means."""
    return _batch_means(latents).diff(dim=0).square().mean()


def variance_gap(latents: Tensor) -> Tensor:
    """The same for the coordinates' (population) variances."""
    return (_batch_means(latents * latents) - _batch_means(latents).square()).diff(dim=0).square().mean()


def _batch_means(latents: Tensor) -> Tensor:
    # Tensor.mean and Tensor.var cost whole extra passes backwards.
    return latents.sum(dim=1) / latents.shape[1]
