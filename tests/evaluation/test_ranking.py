import numpy as np
import pytest
from scipy.stats import spearmanr

from streetshift.evaluation.scores import backward_transfer, forward_transfer, pairwise_accuracy, spearman


def test_spearman_agrees_with_scipy_on_ties_and_missing_labels():
    scores, labels = np.random.default_rng(0).random((2, 40)).round(1)
    labels[::7] = np.nan
    assert spearman(scores, labels) == pytest.approx(spearmanr(scores, labels, nan_policy="omit")[0])


def test_a_collapsed_model_scores_zero_and_unrankable_labels_nothing():
    assert spearman([1, 1, 1], [1, 2, 3]) == 0
    assert np.isnan(spearman([1, 2, 3], [1, 1, 1]))
    assert np.isnan(spearman([1, 2, 3], [1, 2, np.nan]))


def test_transfer_divides_by_one_less_than_the_cities():
    accuracy = np.array([[0.8, 0.3, 0.0], [0.7, 0.6, 0.5], [0.5, 0.7, 0.9]])
    assert backward_transfer(accuracy) == pytest.approx((-0.3 + 0.1) / 2)
    assert forward_transfer(accuracy) == pytest.approx((0.3 + 0.5) / 2)
    assert np.isnan(backward_transfer(accuracy[:1, :1]))


def test_pairwise_accuracy_gives_half_for_equal_scores():
    assert pairwise_accuracy([3, 1, 3, 2], [1, 3, 1, 2], [True, False, False, True]) == 2.5 / 4
