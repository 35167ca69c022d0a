"""Each claim made for the closed-form learners, against scikit-learn where it has an answer."""

import numpy as np
import pandas as pd
import pytest
import torch
from lifelong.toys import CPU, WIDTH, made_up
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from streetshift.errors import UserError
from streetshift.evaluation.scores import mean_spearman, spearman
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.probe import Statistics, blend_dimensions, solve
from streetshift.lifelong.stages.folds import deal, spearman_terms
from streetshift.lifelong.stream import absorb, new_learner
from streetshift.spatial.sphere import block_numbers

both_learners = pytest.mark.parametrize("method", ["probe", "analytic"])


def cities(photos, cues=(0, 0, 0)):
    """Three shifted cities. Each rates by one feature, and lacks a fifth of its second labels."""
    turns = []
    for shift, (city, cue) in enumerate(zip("ABC", cues, strict=True)):
        pooled = torch.randn(photos, 2 * WIDTH)
        labels = 0.5 + 0.1 * pooled[:, [cue]] + 0.02 * torch.randn(photos, 2)
        labels[::5, 1] = torch.nan
        turns.append(Turn(city, made_up(city, labels, pooled + 0.3 * shift), Examples.none(2)))
    return turns


def taught(recipe, turns):
    learner = new_learner(recipe, 2, 0)
    for turn in turns:
        absorb(learner, turn, 0, CPU)
    return learner


def joint_ridge(learner, turns, penalty, city_weights=(1, 1, 1)):
    examples = sum((turn.train for turn in turns), Examples.none(2))
    x = learner.features(examples.photos).double().numpy()
    weights, columns = np.repeat(city_weights, len(turns[0].train)), []
    for y in examples.labels.double().numpy().T:
        known = ~np.isnan(y)
        scaled = StandardScaler().fit(x[known], sample_weight=weights[known]).transform(x)
        ridge = Ridge(alpha=penalty * x.shape[1]).fit(scaled[known], y[known], sample_weight=weights[known])
        columns.append(ridge.predict(scaled).clip(0, 1))
    return examples.photos, np.column_stack(columns)


@both_learners
@pytest.mark.parametrize("photos", [10, 120], ids=["fewer photos than features", "more"])
def test_equals_joint_training(method, photos, recipe):
    turns = cities(photos)
    learner = taught(recipe(method, {f"method.{method}.penalty": 0.7, "method.analytic.blending": 0}), turns)
    everyone, expected = joint_ridge(learner, turns, 0.7)
    np.testing.assert_allclose(learner.predict(everyone), expected, atol=1e-6)


@both_learners
def test_ignores_city_order_to_the_last_bit(method, recipe):
    turns = cities(20)
    forwards, backwards = (taught(recipe(method), order) for order in (turns, turns[::-1]))
    assert torch.equal(forwards.linear.weights, backwards.linear.weights)


@both_learners
def test_removing_a_city_leaves_no_trace(method, recipe):
    turns = cities(20)
    learner = taught(recipe(method), turns)
    learner.remove_city("B")
    never_saw = taught(recipe(method), turns[::2])
    torch.testing.assert_close(learner.state_dict(), never_saw.state_dict(), atol=0, rtol=0)
    with pytest.raises(UserError, match="B cannot be removed"):
        learner.remove_city("B")


@both_learners
@pytest.mark.parametrize("photos", [10, 120], ids=["fewer photos than features", "more"])
def test_a_city_that_is_topped_up_equals_one_learnt_at_once(method, photos, recipe):
    turns = cities(photos)
    first = turns[0]
    parts = [Turn("A", first.train[rows], first.validation) for rows in (range(7), [7], range(8, photos))]
    at_once, topped_up = (
        taught(recipe(method), stream) for stream in (turns, [parts[0], *turns[1:], *parts[1:]])
    )
    assert topped_up.cities == ["A", "B", "C"]
    assert topped_up.by_city[0].factor.shape == at_once.by_city[0].factor.shape
    unseen = cities(50)[0].train.photos
    torch.testing.assert_close(topped_up.predict(unseen), at_once.predict(unseen), atol=1e-5, rtol=0)


@pytest.mark.parametrize("again", ["repeated", "upweighted"])
def test_photos_that_count_twice_do_not_make_the_automatic_penalty_interpolate(again):
    torch.manual_seed(0)
    x = torch.randn(1100, 5) @ torch.randn(5, 120) + torch.randn(1100, 120)
    y = x[:, :1] / x[:, 0].std() + torch.randn(1100, 1)
    first, second = Statistics.of(x[:50], y[:50]), Statistics.of(x[50:100], y[50:100])
    twice = first + second + second if again == "repeated" else Statistics.pooled([first, second], [1, 3])

    def error(statistics, penalty):
        weights, intercepts = solve(statistics, penalty)
        return (x[100:].double() @ weights + intercepts - y[100:]).abs().mean()

    assert error(twice, None) < 1.1 * error(first + second, None)
    assert error(twice, 1e-3) > 1.5 * error(first + second, None)


def test_the_sums_of_a_small_city_tell_which_photos_they_hold():
    torch.manual_seed(0)
    x, y = 3 + torch.randn(300, 8) @ torch.randn(8, 100) + torch.randn(300, 100), torch.rand(300, 2)
    y[::4, 1] = torch.nan
    # As another precision would embed them.
    rounded = x.bfloat16().float()
    assert Statistics.of(x[:60], y[:60]).holds(rounded).tolist() == [True] * 60 + [False] * 240
    assert not Statistics.of(x[:200], y[:200]).holds(x[200:]).any()


def test_default_scores_of_two_dimensions_are_about_as_alike_as_their_labels(recipe):
    torch.manual_seed(0)
    pooled = torch.randn(900, 2 * WIDTH)
    truth = torch.stack([pooled[:, 0], 0.7 * pooled[:, 0] + 0.71 * pooled[:, 1]], dim=1)
    examples = made_up("A", 0.5 + 0.1 * truth + 0.03 * torch.randn(900, 2), pooled)
    turn, unseen = Turn("A", examples[range(400)], Examples.none(2)), examples[range(400, 900)]
    default, blended = (
        taught(recipe("analytic", changes), [turn]).predict(unseen.photos).T.corrcoef()[0, 1]
        for changes in ({}, {"method.analytic.blending": 0.5})
    )
    assert default < unseen.labels.T.corrcoef()[0, 1] + 0.1 < blended - 0.1


def test_keeps_only_sums():
    """Other photos with the same sums of products leave the same statistics, however many they are."""
    x, y = torch.randn(500, 4), torch.rand(500, 1)
    mirror = torch.randn(500, 1)
    mirror -= mirror.mean()
    reflection = torch.eye(500) - 2 * mirror @ mirror.T / mirror.square().sum()
    ours, theirs = Statistics.of(x, y).factor, Statistics.of(reflection @ x, reflection @ y).factor
    assert ours.shape == (6, 6)
    torch.testing.assert_close(ours.abs(), theirs.abs(), atol=1e-3, rtol=0)


def test_reweighting_is_weighted_ridge_and_lifts_the_worst_city(recipe):
    turns = cities(120, cues=(0, 1, 0))
    plain, fair = (
        taught(
            recipe("probe", {"method.probe.penalty": 0.7, "method.probe.worst_city_weight": weight}), turns
        )
        for weight in (1, 3)
    )
    everyone, expected = joint_ridge(fair, turns, 0.7, city_weights=(1, 3, 1))
    np.testing.assert_allclose(fair.predict(everyone), expected, atol=1e-6)
    unseen = cities(200, cues=(0, 1, 0))[1].train
    before, after = (
        spearman(learner.predict(unseen.photos)[:, 0], unseen.labels[:, 0]) for learner in (plain, fair)
    )
    assert after > before + 0.1


@pytest.mark.parametrize("photos", [25, 90])
def test_the_automatic_penalty_minimises_generalised_cross_validation(photos):
    torch.manual_seed(1)
    x = torch.randn(photos, 3) @ torch.randn(3, 40) + torch.randn(photos, 40)
    y = x[:, :5].mean(dim=1, keepdim=True) + torch.randn(photos, 1)
    scaled = StandardScaler().fit_transform(x.double().numpy())

    def score(penalty):
        hat = 1 / photos + scaled @ np.linalg.solve(scaled.T @ scaled + 40 * penalty * np.eye(40), scaled.T)
        return np.square(y.numpy() - hat @ y.numpy()).sum() / (photos - np.trace(hat)) ** 2

    best = min(np.logspace(-3, 3, 49), key=score)
    assert 0.01 < best < 100
    statistics = Statistics.of(x, y)
    torch.testing.assert_close(solve(statistics, None), solve(statistics, best))


def test_with_blending_too_a_stream_equals_one_pooled_city(recipe):
    turns = cities(20)
    everyone = sum((turn.train for turn in turns), Examples.none(2))
    streamed, pooled = (taught(recipe("analytic"), t) for t in (turns, [Turn("All", everyone, everyone[[]])]))
    torch.testing.assert_close(streamed.predict(everyone.photos), pooled.predict(everyone.photos))


def test_blending_helps_opposed_dimensions_and_leaves_an_unrelated_one():
    torch.manual_seed(0)
    x = torch.randn(2400, 200)
    truth = torch.stack([x[:, 0], -x[:, 0], x[:, 1]], dim=1)
    statistics = Statistics.of(x[:400], (truth + torch.randn(2400, 3))[:400])
    plain = solve(statistics, None)
    before, after = (x.double() @ w + b for w, b in (plain, blend_dimensions(statistics, *plain, 0.25)))
    gains = [
        spearman(after[400:, k], truth[400:, k]) - spearman(before[400:, k], truth[400:, k]) for k in range(3)
    ]
    assert min(gains[:2]) > 0.02
    assert abs(gains[2]) < 0.005
    torch.testing.assert_close(
        torch.std_mean(after[:400], dim=0), torch.std_mean(before[:400], dim=0), atol=1e-5, rtol=0
    )


def test_a_constant_feature_gets_no_weight():
    x = torch.cat([torch.randn(30, 2), torch.full((30, 1), 0.3), torch.zeros(30, 1)], dim=1)
    assert solve(Statistics.of(x, x[:, :1]), 0.1)[0][2:].eq(0).all()


def test_folds_never_divide_a_block_and_differ_between_repeats(drawn):
    images = drawn.assign(block=block_numbers(drawn, 1000))
    # The drawn photos stand at seven spots a city, 1.1 km apart.
    assert images["block"].nunique() == 21
    first, second = deal(images, 3, repeat=0), deal(images, 3, repeat=1)
    assert first.groupby([images["city"], images["lat"]]).nunique().eq(1).all()
    assert first.groupby(images["city"]).nunique().eq(3).all()
    assert not first.equals(second)
    assert len(set(block_numbers(drawn.assign(lat=np.nan), 1000))) == len(drawn)


def test_a_citys_terms_sum_to_its_spearman(drawn):
    labels = drawn[["bright", "warm"]].round(1)
    scores = pd.DataFrame(np.random.default_rng(0).random(labels.shape), columns=labels.columns)
    sums = spearman_terms(scores, labels, drawn["city"]).groupby(drawn["city"]).sum()
    for city, rows in drawn.groupby("city").groups.items():
        assert sums[city] == pytest.approx(mean_spearman(scores.loc[rows], labels.loc[rows]))
