import numpy as np
import pandas as pd
import pytest

from streetshift.trust.applicability import Applicability
from streetshift.trust.intervals import conformal_radius, prediction_sets, trust_by_city, trust_summary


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
