import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from properties import seeded

from streetshift.datasets.surveys.votes import read_votes
from streetshift.lifelong.data.ratings import PRIOR_MEAN, rate_votes
from streetshift.settings.photos import Ratings
from streetshift.tables.table import Table

MIRROR = {"left": "right", "right": "left", "equal": "equal"}
PAIRS = st.permutations("abcdef").map(lambda images: images[:2])
VOTES = st.lists(st.tuples(PAIRS, st.sampled_from(list(MIRROR))), min_size=1, max_size=30).map(
    lambda cast: pd.DataFrame(
        [(*pair, outcome, "safe") for pair, outcome in cast],
        columns=["left", "right", "outcome", "dimension"],
    )
)
both_methods = pytest.mark.parametrize("method", ["trueskill", "bradley_terry"])


def rate(votes, method):
    return rate_votes(votes, Ratings(method=method, min_votes=1, draw_margin=0.74))


@both_methods
@seeded(15)
@given(votes=VOTES)
def test_screen_sides_mean_nothing_and_reversed_outcomes_mirror_the_scale(votes, method):
    rated = rate(votes, method)
    assert rated["safe_votes"].sum() == 2 * len(votes) and (rated["safe_sd"] > 0).all()
    opposite = votes.assign(outcome=votes["outcome"].map(MIRROR))
    exchanged = opposite.rename(columns={"left": "right", "right": "left"})
    np.testing.assert_allclose(rate(exchanged, method), rated, atol=1e-6)
    np.testing.assert_allclose(rate(opposite, method)["safe"], 2 * PRIOR_MEAN - rated["safe"], atol=1e-4)


@both_methods
@seeded(15)
@given(votes=VOTES)
def test_one_more_win_raises_the_winner_and_lowers_the_loser(votes, method):
    won = votes.head(1).assign(outcome="left")
    change = (rate(pd.concat([votes, won], ignore_index=True), method) - rate(votes, method))["safe"]
    assert change[won.at[0, "left"]] > 0 > change[won.at[0, "right"]]


@both_methods
@seeded(15)
@given(votes=VOTES, seed=st.integers(0, 1000))
def test_row_order_changes_no_bit_unless_trueskill_has_no_times_to_go_by(
    votes, seed, method, tmp_path_factory
):
    assume((votes["outcome"] != "equal").any())
    if method == "trueskill":
        # Few distinct times, so that many votes share one.
        votes = votes.assign(timestamp=np.random.default_rng(seed).integers(3, size=len(votes)))
    path = tmp_path_factory.getbasetemp() / "votes.csv"
    tables = (Table(path, rows) for rows in (votes, votes.sample(frac=1, random_state=seed)))
    first, second = (rate(read_votes(table), method) for table in tables)
    assert first.equals(second)
