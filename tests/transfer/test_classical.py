from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from streetshift.settings.transfer import Architecture, Schedule
from streetshift.transfer.methods import boosted_trees as trees
from streetshift.transfer.methods import coral, ensemble, linear
from streetshift.transfer.methods.base import FitData, Labelled, Run, validation_macro_f1

TREES = {"depths": (1, 3), "rounds": 60, "learning_rate": 0.3}
SCHEDULE = Schedule(
    updates=50, batch_size=64, learning_rate=0.01, weight_decay=0, cosine_decay=True, select_every=25
)
RUN = Run(0, Architecture(encoder_units=(8,), head_units=4, dropout=0), SCHEDULE, "cpu", "float32")


def rows(label, count=600, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(count, 3)).astype(np.float32)
    return Labelled(features, features[:, :0], label(features, generator), np.arange(count) % 2)


def data(label, classes=0):
    return FitData(classes, rows(label), rows(label, seed=1))


def test_ridge_recovers_planted_slopes_and_shrinks_noise_away():
    options = linear.LinearOptions(penalties=(1e-3, 1e6))
    signal = linear.fit_linear(data(lambda x, _: x @ np.float32([2, 0, -1]) + 5), options)
    assert signal.weights["slopes"][0] == pytest.approx([2, 0, -1], abs=1e-3)
    assert signal.weights["intercepts"] == pytest.approx([5], abs=1e-3)
    contrary = FitData(0, rows(lambda x, _: x[:, 0]), rows(lambda x, _: -x[:, 0], seed=1))
    assert linear.fit_linear(contrary, options).choices == {"penalty": 1e6}


@pytest.mark.parametrize("classes", [2, 3])
def test_stored_logistic_weights_give_scikit_learns_probabilities(classes):
    given = data(lambda x, g: (x + g.normal(size=x.shape))[:, :classes].argmax(axis=1), classes)
    fitted = linear.fit_linear(given, linear.LinearOptions(penalties=(2,)))
    expected = LogisticRegression(C=0.5).fit(given.train.features, given.train.labels)
    found = linear.predict(fitted.weights, given.validation)
    np.testing.assert_allclose(found, expected.predict_proba(given.validation.features), atol=1e-3)


def test_trees_choose_the_depth_that_an_interaction_needs():
    given = data(lambda x, _: ((x[:, 0] > 0) & (x[:, 1] > 0)).astype(np.float32))
    fitted = trees.fit_trees(given, trees.TreeOptions(**TREES), seed=0)
    assert fitted.choices["depth"] == 3
    assert (
        np.abs(trees.predict(fitted.weights, given.validation)[:, 0] - given.validation.labels).mean() < 0.1
    )


def test_coral_has_its_known_answer_and_closes_the_covariance_gap():
    square = np.float32([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert coral.recolouring(square, square * [3, 1], ridge=1) == pytest.approx(np.diag([5**0.5, 1]))
    generator = np.random.default_rng(0)
    source, target = (generator.normal(size=(500, 3)) @ generator.normal(size=(3, 3)) for _ in range(2))
    assert np.abs(np.cov(source.T) - np.cov(target.T)).max() > 0.5
    np.testing.assert_allclose(
        np.cov((source @ coral.recolouring(source, target, 1e-9)).T), np.cov(target.T), atol=1e-4
    )


def test_the_blend_favours_the_good_member_and_keeps_the_others():
    validation = rows(lambda x, _: x[:, 0])
    outputs = np.stack([validation.features[:, [column]] for column in (1, 0, 2)])
    assert ensemble.blend_shares(outputs, validation) * 11 == pytest.approx([1, 9, 1])


def test_the_ensemble_calls_a_rare_class_more_often_when_that_raises_macro_f1():
    def rare(x, generator):
        return (x[:, 0] + 1.5 * generator.normal(size=len(x)) > 2.3).astype(np.int64)

    fitted = ensemble.fit(data(rare, 2), ensemble.Options(penalties=(1,), **TREES), RUN)
    fresh = rows(rare, 4000, seed=2)
    tuned = ensemble.predict(fitted.weights, fresh)
    plain = ensemble.predict(
        {key: array for key, array in fitted.weights.items() if key != "class_gain"}, fresh
    )
    np.testing.assert_allclose(tuned.sum(axis=1), 1, atol=1e-5)
    assert validation_macro_f1(tuned, fresh) > validation_macro_f1(plain, fresh) + 0.03


def test_the_ensemble_does_not_extrapolate_past_its_training_rows():
    given = data(lambda x, _: x[:, 0])
    fitted = ensemble.fit(given, ensemble.Options(penalties=(1,), **TREES), RUN)
    far = replace(given.validation, features=given.validation.features * 1000)
    assert np.abs(ensemble.predict(fitted.weights, far)).max() < 2 * np.abs(given.train.labels).max()
