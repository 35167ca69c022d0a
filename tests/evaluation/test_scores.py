import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from streetshift.evaluation.bootstrap import defined, mean_interval
from streetshift.evaluation.scores import classification_scores, confusion_counts, regression_scores


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    truth, predicted = generator.normal(size=(2, 50))
    oracles = {
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "r2": metrics.r2_score,
    }
    assert regression_scores(truth, predicted) == pytest.approx(
        {k: f(truth, predicted) for k, f in oracles.items()}
    )
    # Class 3 is predicted but absent; class 0 is present but never predicted.
    truth, predicted = generator.integers(3, size=50), generator.integers(1, 4, size=50)
    expected = {
        f"{a}_f1": metrics.f1_score(truth, predicted, labels=[0, 1, 2], average=a)
        for a in ("macro", "weighted")
    }
    assert classification_scores(confusion_counts(truth, predicted, 4)) == pytest.approx(expected)


def test_r2_of_a_constant_truth_is_undefined():
    assert np.isnan(regression_scores([0.1, 0.1, 0.1], [1, 2, 3])["r2"])


def test_the_interval_equals_scipys_percentile_bootstrap():
    values = np.random.default_rng(0).exponential(size=19)
    expected = stats.bootstrap(
        [values], np.mean, n_resamples=50_000, method="percentile", rng=1
    ).confidence_interval
    found = mean_interval([*values, np.nan], 50_000, seed=2)
    assert found["mean"] == pytest.approx(values.mean())
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=0.02)


def test_one_city_has_no_interval():
    assert defined(mean_interval([2.0], 100, 0)) == {"mean": 2.0}
    assert defined(mean_interval([], 100, 0)) == {}
