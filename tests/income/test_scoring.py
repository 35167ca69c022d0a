import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from streetshift.income.results.scoring import score_direction, scored_tracts
from streetshift.settings.income import Bootstrap
from streetshift.spatial.sphere import spatial_blocks

BOOTSTRAP = Bootstrap(block_m=500, resamples=60, seed=3)
DEGREES_A_METRE = 1 / 111_195
ORACLES = {"mae": mean_absolute_error, "rmse": root_mean_squared_error, "r2": r2_score}


@pytest.fixture
def rows():
    """Forty tracts along the equator, five to a block, and one more without an outcome."""
    generator = np.random.default_rng(0)
    tracts = pd.DataFrame({"tract_id": [f"{n:02d}" for n in range(41)], "lat": 0.0})
    tracts["lon"] = np.arange(41) * 100.1 * DEGREES_A_METRE
    tracts["observed"] = [*generator.lognormal(8, 0.5, 40), np.nan]
    guesses = {("constant", 0): 9000.0}
    guesses |= {
        ("forest", s): tracts["observed"].fillna(1e9) * generator.lognormal(0, 0.2, 41) for s in (1, 2)
    }
    return pd.concat(
        tracts.assign(model=model, seed=seed, predicted=guess, fitted=np.log1p(guess))
        for (model, seed), guess in guesses.items()
    )


def by_hand(rows, metric, model, tracts, column="predicted", scale=np.asarray):
    seeds = [fit.iloc[tracts] for _, fit in rows[rows["model"] == model].groupby("seed")]
    return np.mean([ORACLES[metric](scale(fit["observed"]), fit[column]) for fit in seeds])


def test_blocks_are_500_metres_wide(rows):
    assert spatial_blocks(scored_tracts(rows), 500).tolist() == np.repeat(range(8), 5).tolist()


@pytest.mark.parametrize("metric", ORACLES)
def test_estimates_and_intervals_equal_scoring_each_seed_on_resampled_blocks(rows, metric):
    found = score_direction(rows, BOOTSTRAP)["forest"][metric]
    draws = np.random.default_rng(3).integers(8, size=(60, 8))
    resampled = [by_hand(rows, metric, "forest", np.arange(40).reshape(8, 5)[draw].ravel()) for draw in draws]
    assert found["mean"] == pytest.approx(by_hand(rows, metric, "forest", range(40)))
    assert [found["low"], found["high"]] == pytest.approx(np.percentile(resampled, [2.5, 97.5]))


def test_the_log1p_scale_compares_fitted_values_with_log1p_outcomes(rows):
    found = score_direction(rows, BOOTSTRAP, log1p=True)["forest"]["rmse"]["mean"]
    assert found == pytest.approx(by_hand(rows, "rmse", "forest", range(40), "fitted", np.log1p))


def test_negative_r2_is_kept(rows):
    found = score_direction(rows, BOOTSTRAP)["constant"]["r2"]["mean"]
    assert found == pytest.approx(by_hand(rows, "r2", "constant", range(40)))
    assert found < -1


def test_the_difference_from_the_constant_is_paired(rows):
    constant = rows[rows["model"] == "constant"].assign(predicted=50_000.0)
    nearer = constant.assign(model="nearer", predicted=49_900.0)
    scores = score_direction(pd.concat([constant, nearer]), BOOTSTRAP)["nearer"]
    assert scores["mae"]["high"] - scores["mae"]["low"] > 100
    assert list(scores["mae_minus_constant"].values()) == pytest.approx([-100] * 3)


def test_one_block_has_no_interval_and_a_constant_outcome_no_r2(rows):
    scores = score_direction(rows.assign(observed=0.1), BOOTSTRAP.model_copy(update={"block_m": 1e5}))[
        "forest"
    ]
    assert np.isfinite(scores["mae"]["mean"])
    assert np.isnan([scores["mae"]["low"], scores["r2"]["mean"]]).all()


def test_row_order_changes_nothing(rows):
    assert score_direction(rows.sample(frac=1, random_state=0), BOOTSTRAP) == score_direction(rows, BOOTSTRAP)
