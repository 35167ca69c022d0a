import numpy as np
import pytest

from streetshift.evaluation.equity import disparity, error_by_decile, gap_from_noise, mean_wasserstein
from streetshift.evaluation.scores import spearman


def test_disparity_ignores_groups_without_a_score():
    assert disparity([0.2, 0.6, np.nan]) == pytest.approx({"gap": 0.2, "range": 0.4, "worst": 0.2})


def test_the_noise_gap_matches_theory_and_lies_below_a_planted_gap():
    random, cities = np.random.default_rng(0), np.repeat(np.arange(12), 100)
    truth, noise = random.normal(size=(2, 1200, 1))
    # Cities differ in level, which a rank correlation within each must not notice.
    levels = 5.0 * cities[:, None]
    unrelated = gap_from_noise(noise + levels, truth + levels, cities, random, draws=40)
    assert unrelated == pytest.approx(np.sqrt(11 / 12 / 99), rel=0.12)

    predicted = noise + 2 * truth * (cities[:, None] < 6)
    gap = disparity([spearman(predicted[cities == c, 0], truth[cities == c, 0]) for c in range(12)])["gap"]
    assert gap > 3 * gap_from_noise(predicted, truth, cities, random, draws=10)


def test_wasserstein_of_shifted_copies_is_the_mean_shift():
    scores = np.array([0.1, 0.4, 0.5, np.nan])
    assert mean_wasserstein([scores, scores + 0.1, scores + 0.3]) == pytest.approx(0.2)


def test_deciles_find_errors_planted_among_the_poorest():
    indicator = np.arange(100.0)[::-1]
    table = error_by_decile(np.where(indicator < 10, -0.3, 0.1), indicator)
    assert table["decile"].tolist() == list(range(1, 11))
    assert table["mae"].tolist() == pytest.approx([0.3] + [0.1] * 9)


def test_a_city_wide_indicator_is_never_split_between_deciles():
    assert error_by_decile(np.ones(41), [1] * 20 + [2] * 20 + [np.nan])["rows"].tolist() == [20, 20]
