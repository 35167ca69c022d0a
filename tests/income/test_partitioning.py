import numpy as np
import pandas as pd
import pytest
from income.support import split_of

from streetshift.income.data.dataset import Joined
from streetshift.income.stages.coverage import settlement_coverage
from streetshift.settings.income import Coverage

RULES = {"images_per_tract": 2, "column_m": 1000, "min_training_tracts": 2, "min_held_out_tracts": 2}
# Along the equator: tract, area, income, and each image's metres east, sequence, year and number of cars.
STREET = [
    ("plain", "A", 10, [(0, "s1", 2020, 1), (10, "s1", 2022, 4), (20, "s1", 2019, 99), (30, "s1", None, 99)]),
    ("tied", "A", 20, [(300, "s2", 2021, 2), (310, None, 2021, np.nan), (320, "to-val", 2021, 99)]),
    ("old", "A", 30, [(400, "s3", 2021, 1), (410, "s3", 2016, 1)]),
    ("secret", "A", np.nan, [(500, "s4", 2021, 1), (510, "s4", 2021, 1)]),
    ("to-target", "A", 40, [(600, "to-test", 2021, 1), (610, "s5", 2021, 1)]),
    ("edge", "A", 50, [(800, "s6", 2021, 6), (949, "s6", 2021, 8), (951, "s6", 2021, 99)]),
    ("val-1", "A", 60, [(1050, "to-val", 2021, 1), (1100, None, 2021, 1)]),
    ("val-2", "A", 70, [(1500, "s7", 2021, 3), (1510, "s7", 2021, 5), (1950, "s7", 2021, 99)]),
    ("test-1", "B", 80, [(2000, "to-test", 2021, 1), (2010, "s8", 2021, 1)]),
    ("test-2", "B", 90, [(2500, "s8", 2021, 1), (2510, "s8", 2021, 1)]),
    ("test-secret", "B", np.nan, [(2600, "s8", 2021, 1), (2610, "s8", 2021, 1)]),
]


@pytest.fixture
def street():
    tracts = pd.DataFrame([row[:3] for row in STREET], columns=["tract_id", "area", "value"])
    images = pd.DataFrame(
        [(f"{image[0]}m", row[0], *image) for row in STREET for image in row[3]],
        columns=["image_id", "tract_id", "metres", "sequence_id", "year", "Car"],
    )
    images = images.assign(lat=0.0, lon=images["metres"] / 111_195, settlement_id=None)
    positions = images.groupby("tract_id")[["lat", "lon"]].mean()
    return Joined(
        tracts=tracts[["tract_id", "area"]].join(positions, on="tract_id").assign(wkb=b""),
        outcomes=tracts.assign(outcome="V06004"),
        images=images,
        features=images[["Car"]],
        settlements=pd.DataFrame({"settlement_id": ["x", "y", "z"], "area": ["A", "A", "B"]}),
        has_settlement_boundaries=True,
        synthetic=True,
    )


def fates(table):
    return table.set_index(table.columns[0])["fate"].to_dict()


def test_every_tract_gets_its_partition_or_its_reason(street, settings):
    assert fates(split_of(street, settings, "A", **RULES).tracts) == {
        **dict.fromkeys(["plain", "tied", "edge"], "source_train"),
        "old": "too_few_images",
        "secret": "outcome_missing",
        "to-target": "too_few_images_after_exclusions",
        **dict.fromkeys(["val-1", "val-2"], "source_val"),
        **dict.fromkeys(["test-1", "test-2", "test-secret"], "target_test"),
    }


def test_images_are_excluded_by_window_sequence_and_buffer(street, settings):
    expected = {
        **dict.fromkeys(["20m", "30m"], "outside_window"),
        **dict.fromkeys(["320m", "600m"], "shares_held_out_sequence"),
        **dict.fromkeys(["951m", "1950m"], "within_buffer"),
        **dict.fromkeys(["949m", "310m"], "source_train"),
    }
    assert expected.items() <= fates(split_of(street, settings, "A", **RULES).images).items()


def test_a_copy_of_a_held_out_image_is_excluded(street, settings):
    street.images["sha256"] = street.images["image_id"].replace("800m", "2500m")
    assert fates(split_of(street, settings, "A", **RULES).images)["800m"] == "identical_to_held_out_image"


def test_features_are_means_of_what_is_left_and_scaling_comes_from_training(street, settings):
    split = split_of(street, settings, "A", **RULES)
    cars = split.features["Car"].set_axis(split.tracts["tract_id"])
    assert cars[["plain", "tied", "edge", "val-2"]].tolist() == [2.5, 2, 7, 4]
    assert split.plan.preprocessing["Car"]["mean"] == pytest.approx(np.log1p([2.5, 2, 7]).mean())


def test_all_years_admits_old_and_undated_images(street, settings):
    split = split_of(street, settings, "A", "all", **RULES)
    assert fates(split.tracts)["old"] == fates(split.images)["30m"] == "source_train"


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"min_training_tracts": 4}, "A has 3 training tracts"),
        ({"column_m": 5000}, "A has 0 validation tracts"),
        ({"images_per_tract": 10}, "A has 0 training tracts"),
    ],
)
def test_too_few_tracts_is_a_result(street, settings, rule, reason):
    plan = split_of(street, settings, "A", **RULES | rule).plan
    assert plan.targets == []
    assert plan.not_estimable["B"].startswith(reason)


def test_tracts_without_an_outcome_do_not_make_a_target_estimable(street, settings):
    street.outcomes.loc[street.outcomes["tract_id"] == "test-2", "value"] = np.nan
    assert split_of(street, settings, "A", **RULES).plan.not_estimable["B"].startswith("B has 1 test tracts")


def test_a_sensitivity_keeps_the_validation_area(joined, settings):
    narrow, wide = (split_of(joined, settings, window=window).tracts for window in ("2021-2022", "all"))
    both = narrow["fate"].str.startswith("source") & wide["fate"].str.startswith("source")
    assert narrow["fate"][both].nunique() == 2
    assert narrow["fate"][both].equals(wide["fate"][both])


def test_coverage_counts_each_settlement_in_one_area_and_names_what_falls_short(street):
    inside = {"0m": "x", "10m": "x", "20m": "y", "300m": "y", "1950m": "z", "2000m": "z", "2010m": "z"}
    street.images["settlement_id"] = street.images["image_id"].map(inside)
    criteria = Coverage(images_per_settlement=2, min_settlements=1, min_sequences=1, min_other_tracts=2)
    result = settlement_coverage(street, "2020-2022", criteria, images_per_tract=2)
    assert result["status"] == "feasible"
    assert result["areas"]["A"] == {
        "settlements": 2,
        "images": 18,
        "images_in_settlements": 3,
        "settlements_with_images": 2,
        "covered_settlements": 1,
        "sequences_in_covered_settlements": 1,
        "other_covered_tracts": 4,
    }
    for stricter, reason in {
        "min_sequences": "A has 1 sequences in covered settlements; 2 are needed.",
        "min_settlements": " ".join(f"{area} has 1 covered settlements; 2 are needed." for area in "AB"),
        "min_other_tracts": "B has 2 other covered tracts; 3 are needed.",
    }.items():
        raised = criteria.model_copy(update={stricter: getattr(criteria, stricter) + 1})
        result = settlement_coverage(street, "2020-2022", raised, images_per_tract=2)
        assert (result["status"], result["reason"]) == ("not_estimable", reason)
