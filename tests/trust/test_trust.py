import numpy as np
import pandas as pd
import pytest

from streetshift.runtime.methods import MethodCode
from streetshift.trust.applicability import Applicability
from streetshift.trust.card import Card
from streetshift.trust.intervals import (
    PredictionInterval,
    PredictionSet,
    conformal_radius,
    prediction_sets,
    prediction_table,
    trust_by_city,
    trust_summary,
)


def test_the_radius_is_the_conformal_rank_and_undefined_with_too_few_rows():
    assert conformal_radius([*range(1, 20), np.nan]) == 18
    assert conformal_radius(range(1, 10)) == 9
    assert np.isnan(conformal_radius(range(8)))


def test_small_calibration_sets_still_cover_nine_in_ten():
    misses = np.random.default_rng(0).exponential(size=(4000, 20))
    assert np.mean([row[-1] <= conformal_radius(row[:-1]) for row in misses]) == pytest.approx(0.9, abs=0.015)


def test_a_set_holds_the_likeliest_class_and_all_within_the_radius():
    chances = np.array([[0.5, 0.375, 0.125]])
    assert [prediction_sets(chances, radius).sum() for radius in (0.1, 0.625, np.nan)] == [1, 2, 3]


def test_applicability_has_its_known_answer():
    # Each city's nearest other-city distances are 10, 9 and 9, 10; the six pairwise distances average 7.
    area = Applicability.fit(np.array([[0.0], [1], [10], [11]]), ["a", "a", "b", "b"])
    assert area.threshold == pytest.approx(10 / 7)
    assert area.index(np.array([[4.0], [25]])) == pytest.approx([3 / 7, 2])
    assert area.applies(np.array([[20.9], [21.1]])).tolist() == [True, False]


def test_the_flag_is_the_index_against_its_threshold():
    generator = np.random.default_rng(0)
    area = Applicability.fit(generator.normal(size=(500, 4)), generator.integers(3, size=500))
    rows = generator.normal(0, 1.5, size=(300, 4))
    assert area.applies(rows).tolist() == (area.index(rows) <= area.threshold).tolist()
    assert 0.2 < area.applies(rows).mean() < 0.8


def test_one_far_row_does_not_widen_the_area():
    features = np.random.default_rng(0).normal(size=(200, 2))
    features[0] = 30
    area = Applicability.fit(features, np.arange(200) % 2)
    assert area.applies(np.array([[0.0, 0], [10, 10]])).tolist() == [True, False]


def test_errors_are_compared_only_in_cities_with_both_kinds_of_row():
    rows = pd.DataFrame(
        {
            "city": list("aab"),
            "covered": [True, False, True],
            "applicable": [True, False, True],
            "error": [1, 5, 99],
        }
    )
    summary = trust_summary(trust_by_city(rows.assign(width=2.0)))
    assert summary == {
        "coverage": 0.75,
        "width": 2,
        "flagged_share": 0.25,
        "error_flagged": 5,
        "error_unflagged": 1,
        "worst_coverage": 0.5,
        "worst_city": "a",
    }


def test_an_interval_is_cut_at_its_ends_and_put_on_the_scale_of_the_labels():
    interval, outputs = PredictionInterval("safe", 0.25, (0, 1), scale=(1, 5)), np.array([[0.5], [0.875]])
    table = prediction_table([interval], outputs, np.array([True, False]))
    assert table.to_dict("list") == {
        "safe": [3, 4.5],
        "safe_low": [2, 3.5],
        "safe_high": [4, 5],
        "applicable": [True, False],
    }
    # The second label is within the radius, and yet beyond the interval's end.
    judged = pd.DataFrame(interval.judge(outputs, np.array([0.25, 1.125])))
    assert judged.to_dict("list") == {"covered": [True, False], "width": [0.5, 0.375], "error": [0.25, 0.25]}


def test_a_set_never_covers_a_class_that_the_model_lacks():
    sets, chances = PredictionSet("kind", 0.75, ["a", "b", "c"]), np.array([[0.125, 0.5, 0.375]] * 3)
    assert prediction_table([sets], chances, np.ones(3, bool)).iloc[0].tolist() == ["b", "b|c", True]
    judged = pd.DataFrame(sets.judge(chances, np.array([1, 2, -1])))
    assert judged.to_dict("list") == {"covered": [True, True, False], "width": [2] * 3, "error": [0, 1, 1]}


def test_without_a_radius_there_is_no_interval_or_coverage_and_the_card_says_so():
    interval, outputs = PredictionInterval("safe", np.nan, (0, 1)), np.array([[0.5]])
    assert prediction_table([interval], outputs, np.ones(1, bool)).iloc[0].isna().tolist() == [0, 1, 1, 0]
    assert np.isnan(interval.judge(outputs, np.array([0.5]))["covered"])
    card = Card("Title", False, MethodCode("lifelong", "probe"), [interval], "", "", "", {}, "", [], "")
    assert "too few held-out labels of safe" in card.markdown()
