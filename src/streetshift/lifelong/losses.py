"""Losses over photos x dimensions. A NaN label is missing and takes no part in any of them."""

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-8


def squared_error(scores: Tensor, labels: Tensor) -> Tensor:
    """Mean over the labels that are present."""
    present = ~labels.isnan()
    errors = (scores - labels.nan_to_num()) * present
    return errors.square().sum() / present.sum().clamp(min=1)


def ranking_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Logistic loss over the pairs with distinct labels, averaged in and then over dimensions."""
    ordered = labels[:, None] > labels[None]  # False wherever either label is NaN.
    losses = functional.softplus(scores[None] - scores[:, None]) * ordered
    pairs = ordered.sum(dim=(0, 1))
    by_dimension = losses.sum(dim=(0, 1)) / pairs.clamp(min=1)
    return by_dimension.sum() / (pairs > 0).sum().clamp(min=1)


def perception_loss(scores: Tensor, labels: Tensor, ranking_weight: float) -> Tensor:
    """Line 6 of Algorithm 1, which every gradient-trained method shares."""
    return squared_error(scores, labels) + ranking_weight * ranking_loss(scores, labels)


def soft_spearman(scores: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """A differentiable Spearman, averaged over dimensions; NaN if no dimension defines one.

    Axes between photos and dimensions are kept, so that all cities take one call.
    `temperature` is in standard deviations of the scores. Towards zero the result is exact.
    """
    present = ~labels.isnan()
    counts = present.sum(dim=0).clamp(min=1)

    def centred(values: Tensor) -> Tensor:
        return (values - (values * present).sum(dim=0) / counts) * present

    spread = (centred(scores).square().sum(dim=0) / counts + _EPSILON).sqrt()
    above = torch.sigmoid((scores[:, None] - scores[None]) / (temperature * spread))
    score_ranks = centred((above * present[None]).sum(dim=1))
    label_ranks = centred((labels[:, None] - labels[None]).nan_to_num().sign().sum(dim=1))
    norms = (score_ranks.square().sum(dim=0) * label_ranks.square().sum(dim=0) + _EPSILON).sqrt()
    correlations = (score_ranks * label_ranks).sum(dim=0) / norms
    # An undefined correlation is 0 here. Dividing it by a count of 0 would make every gradient NaN.
    defined = label_ranks.any(dim=0).sum(dim=-1)
    return (correlations.sum(dim=-1) / defined.clamp(min=1)).where(defined > 0, torch.nan)
