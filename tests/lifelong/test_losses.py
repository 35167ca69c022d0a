import math

import pytest
import torch

from streetshift.evaluation.ranking import mean_spearman
from streetshift.lifelong.losses import perception_loss, ranking_loss, soft_spearman, squared_error

NAN = float("nan")


def test_squared_error_is_over_the_labels_present():
    labels = torch.tensor([[0.2, NAN], [0.9, 0.5]])
    assert squared_error(torch.full((2, 2), 0.5), labels) == pytest.approx((0.09 + 0.16) / 3)


def test_ranking_loss_skips_ties_and_dimensions_without_pairs():
    scores = torch.tensor([[0.1, 0.3], [0.7, 0.2], [0.4, 0.9]])
    labels = torch.tensor([[0.5, NAN], [0.5, 0.1], [0.8, NAN]])
    expected = (math.log1p(math.exp(-0.3)) + math.log1p(math.exp(0.3))) / 2
    assert ranking_loss(scores, labels) == pytest.approx(expected)


@pytest.mark.parametrize("loss", [perception_loss, soft_spearman])
def test_a_missing_label_gets_no_gradient_and_spoils_none(loss):
    torch.manual_seed(0)
    scores, labels = torch.rand(8, 3, requires_grad=True), torch.rand(8, 3)
    labels[2, 0] = labels[:, 2] = NAN
    [gradient] = torch.autograd.grad(loss(scores, labels, 0.4), scores)
    assert gradient.isfinite().all()
    assert torch.equal(gradient == 0, labels.isnan())


def test_soft_spearman_tends_to_the_exact_one():
    torch.manual_seed(0)
    scores, labels = torch.rand(30, 2), torch.rand(30, 2).round(decimals=1)
    labels[::4, 1] = NAN
    assert soft_spearman(scores, labels, 1e-5) == pytest.approx(mean_spearman(scores, labels), abs=1e-4)
    assert soft_spearman(scores, torch.ones(30, 2), 0.25).isnan()
