"""Metrics on small, heavily tied samples, where the edge cases are."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded
from scipy import stats
from sklearn import metrics

from streetshift.evaluation.bootstrap import mean_interval
from streetshift.evaluation.equity import mean_wasserstein
from streetshift.evaluation.scores import (
    classification_scores,
    confusion_counts,
    pairwise_accuracy,
    regression_scores,
    spearman,
)
from streetshift.trust.intervals import conformal_radius

VALUES = st.integers(-8, 8).map(lambda quarters: quarters / 4)
SAMPLES = st.lists(VALUES, min_size=1, max_size=30).map(np.array)


def paired(values):
    return st.lists(st.tuples(values, values), min_size=3, max_size=30).map(lambda rows: np.array(rows).T)


@seeded(60)
@given(paired(VALUES))
def test_regression_scores_are_scikit_learns(pair):
    truth, predicted = pair
    expected = {
        "mae": metrics.mean_absolute_error(truth, predicted),
        "rmse": metrics.root_mean_squared_error(truth, predicted),
        "r2": metrics.r2_score(truth, predicted) if np.ptp(truth) else np.nan,
    }
    assert regression_scores(truth, predicted) == pytest.approx(expected, nan_ok=True)


@seeded(40)
@given(paired(st.integers(0, 3)))
def test_f1_is_scikit_learns_over_the_classes_that_occur(pair):
    truth, predicted = pair
    expected = {
        f"{kind}_f1": metrics.f1_score(truth, predicted, labels=np.unique(truth), average=kind)
        for kind in ("macro", "weighted")
    }
    assert classification_scores(confusion_counts(truth, predicted, 4)) == pytest.approx(expected)


@seeded(60)
@given(paired(VALUES))
def test_spearman_is_scipys_and_sees_only_the_order_of_labelled_rows(pair):
    predicted, truth = pair
    varies = np.ptp(pair, axis=1) > 0
    expected = stats.spearmanr(predicted, truth)[0] if varies.all() else 0 if varies[1] else np.nan
    assert spearman([*np.exp(predicted), 9], [*truth, np.nan]) == pytest.approx(expected, nan_ok=True)


@seeded(40)
@given(paired(VALUES), st.booleans())
def test_pairwise_accuracies_of_opposite_outcomes_sum_to_one(pair, left_won):
    accuracy, opposite = (pairwise_accuracy(*pair, won) for won in (left_won, not left_won))
    assert accuracy + opposite == pytest.approx(1)
    assert accuracy >= np.mean(pair[0] > pair[1] if left_won else pair[0] < pair[1])


@seeded(40)
@given(st.lists(SAMPLES, min_size=2, max_size=5))
def test_the_mean_wasserstein_distance_is_scipys_over_all_pairs(samples):
    expected = np.mean([stats.wasserstein_distance(*pair) for pair in combinations(samples, 2)])
    assert mean_wasserstein([np.append(sample, np.nan) for sample in samples]) == pytest.approx(expected)


@seeded(40)
@given(st.lists(VALUES, min_size=10, max_size=40).map(np.abs))
def test_the_conformal_radius_of_the_others_covers_nine_rows_in_ten(misses):
    covered = [miss <= conformal_radius(np.delete(misses, row)) for row, miss in enumerate(misses)]
    assert np.mean(covered) >= 0.9


@seeded(30)
@given(st.lists(VALUES, min_size=2, max_size=20).map(np.array))
def test_an_interval_holds_its_mean_stays_within_the_data_and_follows_a_change_of_units(values):
    interval = mean_interval(values, 200, seed=0)
    assert values.min() <= interval["low"] <= interval["mean"] <= interval["high"] <= values.max()
    expected = {name: 2 * value + 1 for name, value in interval.items()}
    assert mean_interval(2 * values + 1, 200, seed=0) == pytest.approx(expected)
