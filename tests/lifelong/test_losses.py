import math
import statistics

import pytest
import torch
from scipy.optimize import minimize_scalar

from streetshift.evaluation.scores import mean_spearman
from streetshift.lifelong.methods.gradient import perception_loss, ranking_loss, soft_spearman, squared_error

NAN = float("nan")


def test_squared_error_is_over_the_labels_present():
    labels = torch.tensor([[0.2, NAN], [0.9, 0.5]])
    assert squared_error(torch.full((2, 2), 0.5), labels) == pytest.approx((0.09 + 0.16) / 3)


def test_ranking_loss_skips_ties_and_dimensions_without_pairs():
    scores = torch.tensor([[0.1, 0.3], [0.7, 0.2], [0.4, 0.9]])
    labels = torch.tensor([[0.5, NAN], [0.5, 0.1], [0.8, NAN]])
    temperature = 0.83 * statistics.stdev([-0.4, 0.2, -0.4])
    expected = sum(temperature * math.log1p(math.exp(lead / temperature)) for lead in (-0.3, 0.3)) / 2
    assert ranking_loss(scores, labels) == pytest.approx(expected)


@pytest.mark.parametrize("skewed", [False, True])
@pytest.mark.parametrize("spread", [0.02, 0.15])
@pytest.mark.parametrize("correlation", [0.3, 0.83, 0.98])
def test_the_loss_stops_pulling_at_the_least_squares_slope(correlation, spread, skewed):
    torch.manual_seed(0)
    feature, noise = torch.randn(2, 600, 1)
    if skewed:
        noise = ((noise / 2).exp() - 1.13) / 0.6
    labels = 0.5 + spread * (correlation * feature + math.sqrt(1 - correlation**2) * noise)
    least_squares = float(torch.cat([feature, labels], dim=1).T.cov()[0, 1] / feature.var())

    def pull(ratio):
        slope = torch.tensor(float(ratio) * least_squares, requires_grad=True)
        return abs(float(*torch.autograd.grad(perception_loss(0.5 + slope * feature, labels, 0.4), slope)))

    assert minimize_scalar(pull, bounds=(0.5, 2), options={"xatol": 0.01}).x == pytest.approx(1, abs=0.2)


def test_perfect_scores_have_a_finite_loss_and_gradient():
    labels = torch.tensor([[0.1], [0.5], [0.7]])
    scores = labels.clone().requires_grad_()
    loss = perception_loss(scores, labels, 0.4)
    assert loss < 1e-6
    assert torch.autograd.grad(loss, scores)[0].abs().max() < 1e-6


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


def test_soft_spearmans_gradient_does_not_grow_as_the_scores_draw_together():
    offsets, labels = torch.randn(2, 12, 1, generator=torch.Generator().manual_seed(0))
    wide, narrow = ((0.5 + deviation * offsets).requires_grad_() for deviation in (0.1, 0.005))
    gradients = [torch.autograd.grad(soft_spearman(s, labels, 0.25), s)[0] for s in (wide, narrow)]
    torch.testing.assert_close(*gradients, rtol=0.02, atol=1e-3)
    assert soft_spearman(wide + 0.01 * gradients[0], labels, 0.25) > soft_spearman(wide, labels, 0.25)
