from dataclasses import replace

import numpy as np
import pytest
from income.support import SOURCE, TARGET, make_project, run, set_params, split_of
from sklearn.linear_model import Ridge

from streetshift.errors import UserError
from streetshift.income.data.dataset import TEST, TRAIN, Joined
from streetshift.income.methods import Labelled, fit_model
from streetshift.income.results.scoring import score_direction
from streetshift.income.stages.fit import fit
from streetshift.project.studies import paper_preset
from streetshift.settings.income import IncomeSettings


def r2_by_model(joined, settings):
    splits = [split_of(joined, settings, source) for source in (SOURCE, TARGET)]
    predictions, _ = fit(splits, settings.models, workers=1)
    scores = [score_direction(predictions.rows(d), settings.bootstrap) for d in predictions.directions]
    return {model: [direction[model]["r2"]["mean"] for direction in scores] for model in scores[0]}


def test_a_planted_relation_is_recovered_in_both_directions(joined, settings):
    r2 = r2_by_model(joined, settings)
    assert min(r2["ridge"] + r2["random_forest"]) > 0.3
    assert max(r2["constant"]) <= 0


def test_without_a_relation_r2_is_not_above_zero(project, settings):
    set_params({"income.demo.signal": 0})
    run("demo", "join")
    assert np.max(list(r2_by_model(Joined.load(), settings).values())) <= 0


def test_only_random_models_are_repeated_and_the_constant_is_the_training_mean(joined, settings):
    split = split_of(joined, settings)
    table = fit([split], settings.models, workers=1)[0].table
    assert table.groupby("model")["seed"].nunique().to_dict() == {
        "constant": 1,
        "random_forest": 2,
        "ridge": 1,
    }
    assert table[table["model"] == "random_forest"].groupby("seed")["fitted"].mean().is_unique
    mean = np.expm1(np.log1p(split.rows(TRAIN)[0]["observed"]).mean())
    assert table.loc[table["model"] == "constant", "predicted"].to_numpy() == pytest.approx(mean)


def test_the_target_area_cannot_change_a_fit(joined, settings):
    split = split_of(joined, settings)
    predictions, trials = fit([split], settings.models, workers=1)
    kept, *others = split.rows(TEST)[0].index
    tracts, features = split.tracts.copy(), split.features.copy()
    tracts.loc[[kept, *others], "observed"] = 1.0
    features.loc[others] += 50
    changed, same_trials = fit([replace(split, tracts=tracts, features=features)], settings.models, 1)
    assert same_trials.equals(trials)
    rows = predictions.table["tract_id"] == tracts.at[kept, "tract_id"]
    assert changed.table["fitted"][rows].equals(predictions.table["fitted"][rows])


@pytest.mark.parametrize(("slope", "alpha"), [(1, 0.1), (0, 1000)])
def test_validation_chooses_the_penalty_and_is_not_trained_on(slope, alpha):
    x = np.linspace(-1, 1, 20)[:, None]
    train, validation = Labelled(x, x[:, 0]), Labelled(x, slope * x[:, 0])
    model, trials = fit_model("ridge", {"alpha": [0.1, 10, 1000]}, None, train, validation)
    assert [trial.parameters for trial in trials if trial.chosen] == [{"alpha": alpha}]
    assert model.coef_ == Ridge(alpha).fit(x, x[:, 0]).coef_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"names": ("lasso",)}, "lasso is not a model"),
        ({"grids": {"ridge": {"alhpa": (1,)}}}, r"income\.models\.grids\.ridge: .*alhpa"),
        ({"grids": {"ridge": {"alpha": (-1,)}}}, r"income\.models\.grids\.ridge: .*alpha"),
        ({"grids": {"rigde": {"alpha": (1,)}}}, "rigde is not a model"),
    ],
)
def test_a_bad_model_setting_is_named(joined, settings, change, message):
    with pytest.raises(UserError, match=message):
        fit([split_of(joined, settings)], settings.models.model_copy(update=change), workers=1)


def test_the_paper_preset_is_the_protocols(tmp_path):
    settings = IncomeSettings.load(make_project(tmp_path, paper_preset("income")) / "params.yaml")
    assert settings.models.grids == {
        "ridge": {"alpha": (0.1, 1, 10, 100, 1000)},
        "random_forest": {"n_estimators": (200,), "min_samples_leaf": (2, 5, 10)},
    }
    assert settings.models.seeds == (42, 2025, 2026)
    assert (settings.outcomes, settings.windows[0]) == (("V06004", "V06006"), "2020-2022")
    assert (settings.bootstrap.block_m, settings.bootstrap.resamples) == (500, 1000)
    assert settings.partition.images_per_tract == 10
