import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trueskill
from lifelong_data.support import DEFAULTS
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from streetshift.cli import lifelong
from streetshift.datasets.surveys.votes import read_vote_table, read_votes
from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import POINTS_PER_LOG_ODDS, rate_votes
from streetshift.use import rate as public

METHODS = ["trueskill", "bradley_terry"]


def rate(votes, method="trueskill", **settings):
    if isinstance(votes, list):
        votes = pd.DataFrame(votes, columns=["left", "right", "outcome"])
    settings = DEFAULTS.ratings.model_copy(update={"method": method, "min_votes": 1} | settings)
    return rate_votes(votes.assign(dimension="safe"), settings)


def survey(images, count, tie_share=0.15):
    """Votes drawn from the Bradley-Terry model, and the strengths behind them."""
    rng = np.random.default_rng(0)
    strength = rng.normal(0, 1, images)
    left = rng.integers(images, size=count)
    right = (left + rng.integers(1, images, count)) % images
    outcome = np.where(rng.random(count) < expit(strength[left] - strength[right]), "left", "right")
    outcome[rng.random(count) < tie_share] = "equal"
    return pd.DataFrame({"left": left, "right": right, "outcome": outcome}), strength


def assert_agrees_with_the_package(votes):
    ratings = {}
    for left, right, outcome in votes[["left", "right", "outcome"]].itertuples(index=False):
        pair = (right, left) if outcome == "right" else (left, right)
        before = (ratings.get(image, trueskill.Rating()) for image in pair)
        ratings.update(zip(pair, trueskill.rate_1vs1(*before, drawn=outcome == "equal"), strict=True))
    ours = rate(votes).loc[list(ratings)]
    # The package approximates the normal distribution to about seven digits.
    np.testing.assert_allclose(ours["safe"], [rating.mu for rating in ratings.values()], atol=1e-4)
    np.testing.assert_allclose(ours["safe_sd"], [rating.sigma for rating in ratings.values()], atol=1e-4)


def test_trueskill_agrees_with_the_package():
    assert_agrees_with_the_package(survey(40, 600)[0])


def test_trueskill_agrees_with_the_package_on_real_votes(shared_data):
    votes = read_votes(read_vote_table(shared_data / "place-pulse-2/safety-votes-no-header.csv"))
    assert len(votes) == 12_364
    assert_agrees_with_the_package(votes[votes["reason"].isna()].head(1500))


@pytest.mark.parametrize(("margin", "expected"), [(0.7404666, [29.396, 20.604]), (2.156, [29.770, 20.230])])
def test_one_vote_between_fresh_images(margin, expected):
    scores = rate([("a", "b", "left")], draw_margin=margin)["safe"]
    assert scores.tolist() == pytest.approx(expected, abs=1e-3)


def test_bradley_terry_is_penalised_logistic_regression():
    votes, _ = survey(30, 500)
    design = np.eye(30)[votes["left"]] - np.eye(30)[votes["right"]]
    credit = votes["outcome"].map({"left": 1, "equal": 0.5, "right": 0}).to_numpy()
    oracle = LogisticRegression(C=(25 / 3 / POINTS_PER_LOG_ODDS) ** 2, fit_intercept=False, tol=1e-10)
    oracle.fit(np.vstack([design, design]), np.repeat([1, 0], 500), np.concatenate([credit, 1 - credit]))
    expected = 25 + POINTS_PER_LOG_ODDS * oracle.coef_[0]
    np.testing.assert_allclose(rate(votes, "bradley_terry")["safe"], expected, atol=1e-4)


def test_bradley_terry_ignores_the_order_of_votes_exactly():
    votes, _ = survey(50, 400)
    shuffled = votes.sample(frac=1, random_state=1)
    assert rate(votes, "bradley_terry").equals(rate(shuffled, "bradley_terry"))


def test_bradley_terry_intervals_cover_the_truth():
    votes, strength = survey(600, 15_000, tie_share=0)
    rated = rate(votes, "bradley_terry")
    error = rated["safe"] - (25 + POINTS_PER_LOG_ODDS * (strength - strength.mean()))
    assert (error.abs() < 1.645 * rated["safe_sd"]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_a_tie_draws_two_images_together_and_is_evidence(method):
    before = rate([("a", "b", "left")], method)
    after = rate([("a", "b", "left"), ("a", "b", "equal")], method)
    assert 25 < after.at["a", "safe"] < before.at["a", "safe"]
    assert (after["safe_sd"] < before["safe_sd"]).all()
    assert after["safe_votes"].tolist() == [2, 2]


@pytest.mark.parametrize("method", METHODS)
def test_an_upset_after_a_long_run_stays_finite(method):
    rated = rate([("a", "b", "left")] * 3000 + [("a", "b", "equal"), ("a", "b", "right")], method)
    assert np.isfinite(rated.to_numpy()).all()
    assert rated.at["a", "safe"] > rated.at["b", "safe"]


@pytest.mark.parametrize("method", METHODS)
def test_too_few_votes_means_missing(method):
    rated = rate([("a", "b", "left"), ("a", "c", "equal")], method, min_votes=2)
    assert rated["safe"].notna().tolist() == rated["safe_sd"].notna().tolist() == [True, False, False]
    assert rated["safe_votes"].tolist() == [2, 1, 1]


def command(*arguments):
    return CliRunner().invoke(lifelong.commands, arguments, catch_exceptions=False).stdout


def test_the_command_rates_each_question_and_lists_junk():
    Path("votes.csv").write_text(
        "left_id,right_id,winner,category\n007,b,left,safety\nb,c,right,lively\nb,b,left,safety\nb,c,?,safety\n"
    )
    output = command("votes.csv", "--out", "scores.csv", "--min-votes", "1")
    scores = pd.read_csv("scores.csv", dtype={"image_id": str}).set_index("image_id")
    assert scores["safe"].dropna().to_dict() == pytest.approx({"007": 29.396, "b": 20.604}, abs=1e-3)
    assert scores["lively_votes"].to_dict() == {"007": 0, "b": 1, "c": 1}
    assert pd.read_csv("scores.junk.csv")[["row", "reason"]].to_numpy().tolist() == [
        [3, "image_against_itself"],
        [4, "invalid_outcome"],
    ]
    assert "2 usable votes; 2 junk rows" in output

    command("votes.csv", "--dimension", "lively", "--out", "one.parquet")
    assert list(pd.read_parquet("one.parquet")) == ["image_id", "lively", "lively_sd", "lively_votes"]


@pytest.mark.parametrize(
    ("outcome", "arguments", "message"),
    [
        ("left", ["--out", "votes.csv"], "is an input of this command"),
        ("left", ["--out", "scores.txt"], "must end in .csv or .parquet"),
        ("left", ["--out", "s.csv", "--dimension", "green"], "no votes on 'green', only on safe"),
        ("1", ["--out", "s.csv"], "'1' is not left, right.*--outcomes left=WORD --outcomes right=WORD"),
    ],
)
def test_the_command_refuses(outcome, arguments, message):
    text = f"left,right,winner,question\na,b,{outcome},safer\n"
    Path("votes.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        command("votes.csv", *arguments)
    assert Path("votes.csv").read_text() == text


@pytest.mark.parametrize("function", [lifelong.rate, public.rate])
def test_the_command_the_function_and_the_stage_have_the_same_defaults(function):
    options = inspect.signature(function).parameters
    assert {name: options[name].default for name, _ in DEFAULTS.ratings} == dict(DEFAULTS.ratings)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([2, 10, 2**60 + 1]),
        pd.Series([2, 10, 11], dtype="Int32"),
        pd.Series([2.0, 10.0, 11.0]),
        pd.Series(["007", "10", "7"]),
    ],
    ids=lambda ids: str(ids.dtype),
)
@pytest.mark.parametrize("sides", [("left", "right"), ("winner", "loser")])
def test_a_frames_ids_come_back_as_they_were_with_the_scores_of_its_file(ids, sides):
    votes = pd.DataFrame({sides[0]: ids[[2, 1, 2]].array, sides[1]: ids[[1, 0, 0]].array})
    votes = votes if "winner" in votes else votes.assign(winner="left")
    scores = public.rate(votes, min_votes=1)
    assert not list(Path().iterdir())
    pd.testing.assert_series_equal(scores["image_id"], ids, check_names=False)
    assert scores["score"].is_monotonic_increasing

    votes.to_csv("votes.csv", index=False)
    assert sorted(public.rate("votes.csv", min_votes=1)["score"]) == scores["score"].tolist()


def test_junk_rows_keep_the_frames_index_and_a_gap_leaves_the_ids_whole():
    votes = pd.DataFrame({"left": [1, 2, 3, 1], "right": [2, None, 3, 3], "pick": "links"}, index=[*"abcd"])
    options = {"columns": {"winner": "pick"}, "outcomes": {"links": "left"}, "method": "bradley_terry"}
    scores, junk = public.rate(votes, dimension="safer", min_votes=2, return_junk=True, **options)
    assert junk["reason"].to_dict() == {"b": "missing_image_id", "c": "image_against_itself"}
    assert scores["image_id"].dtype == "int64" and scores["safe_votes"].tolist() == [2, 1, 1]
    assert scores["safe"][0] > 25 and scores["safe"][1:].isna().all()


@pytest.mark.parametrize(
    "options", [{"method": "elo"}, {"min_votes": 0}, {"draw_margin": 0}, {"outcomes": {"left": "links"}}]
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(UserError, match=f"^{next(iter(options))}"):
        public.rate(pd.DataFrame({"winner": [1], "loser": [2]}), **options)
