"""Losses over photos x dimensions. A NaN label is missing and takes no part in any of them."""

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-8
# With normal errors of standard deviation s, a photo whose score leads by d has the higher label with
# probability Phi(d / (s * sqrt 2)). The logistic curve nearest to that is sigmoid(d / (0.83 * s)).
_TEMPERATURE_A_DEVIATION = 0.83


def squared_error(scores: Tensor, labels: Tensor) -> Tensor:
    """Mean over the labels that are present."""
    present = ~labels.isnan()
    errors = (scores - labels.nan_to_num()) * present
    return errors.square().sum() / present.sum().clamp(min=1)


def ranking_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Logistic loss over the pairs with distinct labels, averaged in and then over dimensions.

    Its temperature follows the size of the errors, so that it is least where the squared error is: on the
    labels' scale. Multiplying by the temperature keeps the gradient at a tie the same for any size of error.
    """
    temperature = _TEMPERATURE_A_DEVIATION * _deviation(scores.detach() - labels)
    ordered = labels[:, None] > labels[None]  # False wherever either label is NaN.
    losses = temperature * functional.softplus((scores[None] - scores[:, None]) / temperature) * ordered
    pairs = ordered.sum(dim=(0, 1))
    by_dimension = losses.sum(dim=(0, 1)) / pairs.clamp(min=1)
    return by_dimension.sum() / (pairs > 0).sum().clamp(min=1)


def _deviation(errors: Tensor) -> Tensor:
    """Each dimension's sample standard deviation over the errors that are not NaN. It is never 0."""
    squares = (errors - errors.nanmean(dim=0)).square().nansum(dim=0)
    return (squares / ((~errors.isnan()).sum(dim=0) - 1).clamp(min=1) + _EPSILON).sqrt()


def perception_loss(scores: Tensor, labels: Tensor, ranking_weight: float) -> Tensor:
    """Line 6 of Algorithm 1, which every gradient-trained method shares."""
    return squared_error(scores, labels) + ranking_weight * ranking_loss(scores, labels)


def soft_spearman(scores: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """A differentiable Spearman, averaged over dimensions; NaN if no dimension defines one.

    Axes between photos and dimensions are kept, so that all cities take one call.
    `temperature` is in standard deviations of the scores. Towards zero the result is exact.

    The gradient is multiplied by that deviation. A correlation's own grows as the scores draw together, until
    it drowns every other term and the model collapses to a constant.
    """
    present = ~labels.isnan()
    counts = present.sum(dim=0).clamp(min=1)

    def centred(values: Tensor) -> Tensor:
        return (values - (values * present).sum(dim=0) / counts) * present

    spread = (centred(scores).square().sum(dim=0) / counts + _EPSILON).sqrt()
    standard = scores / (temperature * spread)
    standard = standard.detach() + spread.detach() * (standard - standard.detach())
    above = torch.sigmoid(standard[:, None] - standard[None])
    score_ranks = centred((above * present[None]).sum(dim=1))
    label_ranks = centred((labels[:, None] - labels[None]).nan_to_num().sign().sum(dim=1))
    norms = (score_ranks.square().sum(dim=0) * label_ranks.square().sum(dim=0) + _EPSILON).sqrt()
    correlations = (score_ranks * label_ranks).sum(dim=0) / norms
    # An undefined correlation is 0 here. Dividing it by a count of 0 would make every gradient NaN.
    defined = label_ranks.any(dim=0).sum(dim=-1)
    return (correlations.sum(dim=-1) / defined.clamp(min=1)).where(defined > 0, torch.nan)
