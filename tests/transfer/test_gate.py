"""Each rule stops a fault planted in the prepared files."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from projects import change_settings, run_stages
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streetshift.datasets.streetscapes import StreetscapesFolder
from streetshift.errors import UserError
from streetshift.gates import features
from streetshift.gates.suites import pass_gate
from streetshift.runtime.files import read_json, write_json
from streetshift.tables.preprocessing import fit_preprocessing
from streetshift.transfer import paths


@pytest.fixture
def rows(project):
    change_settings(project, {"transfer.partition.further": []})
    return pd.read_parquet(paths.rows_path("primary"))


def first(rows, partition):
    return rows.index[rows["partition"] == partition][0]


def failure(project, rows=None):
    if rows is not None:
        rows.to_parquet(paths.rows_path("primary"))
    with pytest.raises(UserError, match="gate failed") as caught:
        run_stages(project, "gate")
    assert not (project / "metrics/gates/transfer.json").exists()
    return str(caught.value)


def broken_rules(message):
    return set(re.findall(r"^- \w+/(\w+):", message, re.MULTILINE))


@pytest.mark.parametrize(
    ("column", "rule"),
    [("image_id", "no_repeated_id"), ("sequence_id", "no_shared_sequence"), ("sha256", "no_identical_image")],
)
@pytest.mark.parametrize("partition", ["source_train", "target_adapt"])
def test_something_shared_across_the_split(project, rows, partition, column, rule):
    rows["sha256"] = "hash of " + rows["image_id"]
    rows.loc[first(rows, partition), column] = rows.loc[first(rows, "target_test"), column]
    assert rule in broken_rules(failure(project, rows))


def test_a_row_in_the_buffer_is_named_with_the_count_and_the_fix(project, rows):
    intruder, held = first(rows, "target_adapt"), first(rows, "target_test")
    rows.loc[intruder, ["lat", "lon"]] = rows.loc[held, "lat"] + 99 / 111_195, rows.loc[held, "lon"]
    message = failure(project, rows)
    assert broken_rules(message) == {"buffer_is_empty"}
    assert "Broken by 1 of" in message and rows.loc[intruder, "image_id"] in message and "Fix: " in message


def test_a_row_without_a_position_cannot_slip_past_the_buffer(project, rows):
    rows.loc[first(rows, "target_adapt"), "lat"] = np.nan
    assert "metres_inside_buffer is undefined" in failure(project, rows)


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"transfer.partition.caps.target_test": 40}, "cap"),
        (
            {"transfer.partition.caps.source_val": 999, "transfer.partition.minimums.source_val": 999},
            "minimum",
        ),
        ({"transfer.exact_counts": {"source_train": 499}}, "exact"),
        ({"transfer.exact_counts": {"Nowhere/target_test": 80}}, "exact"),
    ],
)
def test_counts(project, rows, settings, rule):
    change_settings(project, settings)
    assert broken_rules(failure(project)) == {rule}


def test_exact_counts_that_hold_pass(project, rows):
    change_settings(project, {"transfer.exact_counts": {"source_train": 500, "Synthetic 01/source_val": 80}})
    run_stages(project, "gate")
    assert read_json(project / "metrics/gates/transfer.json")["suites"]["partition_counts"]["rules"]["exact"]


def test_a_partition_that_vanished(project, rows):
    lost = (rows["city"] == "Synthetic 03") & (rows["partition"] == "target_adapt")
    assert broken_rules(failure(project, rows[~lost])) == {"minimum"}


def test_a_target_city_among_the_source_rows(project, rows):
    rows.loc[first(rows, "target_adapt"), "partition"] = "source_train"
    assert "planned" in broken_rules(failure(project, rows))


def test_a_missing_target_filled_with_zero(project, rows):
    filled = rows["green_view"].isna() & (rows["partition"] == "target_adapt")
    assert filled.any()
    rows.loc[filled, "green_view"] = 0.0
    message = failure(project, rows)
    assert broken_rules(message) == {"never_filled", "counts_reconcile"}
    assert rows.loc[filled, "image_id"].iloc[0] in message


@pytest.mark.parametrize("task", ["green_view", "typology"])
def test_a_reader_that_fills_gaps_is_caught_although_its_manifest_agrees(project, rows, monkeypatch, task):
    read = StreetscapesFolder.rows
    filler = {"green_view": 0.0} if task == "green_view" else {}

    def faulty(self, outcomes):
        found = read(self, outcomes).fillna(filler)
        return found if filler else found.assign(place=found["place"].mask(found["place"] == "sky", "park"))

    monkeypatch.setattr(StreetscapesFolder, "rows", faulty)
    run_stages(project, "prepare")
    message = failure(project)
    assert "never_filled" in broken_rules(message) and f"{task} in source_train" in message


def test_a_label_that_was_lost(project, rows):
    rows.loc[rows.index[(rows["partition"] == "target_test") & rows["typology"].notna()][0], "typology"] = (
        None
    )
    assert broken_rules(failure(project, rows)) == {"counts_reconcile"}


def test_a_constant_target(project, rows):
    rows.loc[(rows["partition"] == "source_train") & rows["green_view"].notna(), "green_view"] = 0.5
    assert broken_rules(failure(project, rows)) == {"target_varies"}


@pytest.mark.parametrize("feature", ["Vegetation", "lat", "perception_composite"])
def test_a_forbidden_feature(project, rows, feature):
    dataset = read_json(paths.DATASET)
    dataset["tasks"]["green_view"]["features"].append(feature)
    write_json(paths.DATASET, dataset)
    message = failure(project)
    assert broken_rules(message) == {"no_forbidden_feature"} and f"green_view feature {feature}" in message


def test_vegetation_as_context(project, rows):
    change_settings(project, {"transfer.features.context": ["lat", "Terrain"]})
    run_stages(project, "prepare")
    assert "context Terrain" in failure(project)


def test_preprocessing_fitted_on_validation_rows_too(project, rows):
    dataset, source = read_json(paths.DATASET), rows[rows["partition"].str.startswith("source")]
    leaky = fit_preprocessing(source[dataset["features"]], dataset["counts"])
    write_json(paths.preprocessing_path("primary", "typology"), leaky)
    assert broken_rules(failure(project)) == {"fitted_on_training_rows"}


@pytest.mark.parametrize(
    ("form", "other", "shape"), [("raw", "transformed", np.abs), ("transformed", "raw", np.log1p)]
)
def test_a_target_that_the_features_give_away(project, rows, form, other, shape):
    rows["green_view"] = (shape(rows["Car"]) - shape(rows["Pole"])).where(rows["green_view"].notna())
    message = failure(project, rows)
    assert broken_rules(message) == {"target_is_not_given_away"}
    assert f"from {form} features" in message and f"from {other} features" not in message


def test_classes_that_the_features_give_away(project, rows):
    rows["typology"] = rows["Sidewalk"].astype(str).where(rows["typology"].notna())
    assert broken_rules(failure(project, rows)) == {
        "target_is_not_given_away",
        "no_feature_determines_the_target",
    }


def test_a_buffer_setting_with_other_test_ids(project):
    wider = pd.read_parquet(paths.rows_path("buffer_200"))
    wider.drop(first(wider, "target_test")).to_parquet(paths.rows_path("buffer_200"))
    assert broken_rules(failure(project)) == {"same_ids_as_primary"}


def test_a_rule_that_cannot_be_checked_fails(project, rows):
    path = project / "expectations/linear_probe.json"
    path.write_text(path.read_text().replace('"r2"', '"misspelt"'))
    assert 'could not be checked: Error: The column "misspelt"' in failure(project)


@pytest.mark.parametrize(
    ("old", "new"), [("to_be_between", "to_be_betwen"), ("max_value", "max"), ('"expectations"', '"rules"')]
)
def test_a_slip_in_a_suite_is_named_and_no_rule_is_dropped(project, old, new):
    path = project / "expectations/linear_probe.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=r"linear_probe.json(, expectation 1| has no list)"):
        pass_gate("transfer", {"linear_probe": pd.DataFrame({"subject": ["a"], "r2": 1.0})}, synthetic=False)


def test_the_probe_scores_as_scikit_learns_ridge_does(monkeypatch):
    monkeypatch.setattr(features, "_REFITS", 0)
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(generator.normal(5, 3, (200, 2)), columns=["a", "b"]).assign(still=1.0)
    rows["y"] = rows["a"] - rows["b"] + generator.normal(size=200)
    rows.loc[::9, "a"] = np.nan
    train, validation, names = rows[:120], rows[120:], ["a", "b", "still"]
    oracle = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), Ridge(1e-3))
    expected = oracle.fit(train[names], train["y"]).score(validation[names], validation["y"])
    assert features.linear_probe(train, validation, names, "y", [], "")["r2"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "command", ["fit direct", "best", "spatial buffer_200", "continuation direct", "sensitivity vegetation"]
)
def test_training_refuses_data_that_has_not_passed(project, rows, command):
    rows.iloc[1:].to_parquet(paths.rows_path("primary"))
    with pytest.raises(UserError, match="changed after the gate passed"):
        run_stages(project, command)
    (project / "metrics/gates/transfer.json").unlink()
    with pytest.raises(UserError, match="has not passed"):
        run_stages(project, command)


def test_training_refuses_after_a_suite_is_tightened(project):
    path = project / "expectations/linear_probe.json"
    suite = json.loads(path.read_text())
    suite["expectations"][0]["kwargs"]["max_value"] = 0.1
    path.write_text(json.dumps(suite))
    with pytest.raises(UserError, match="suites changed"):
        run_stages(project, "fit constant")


def test_a_few_failed_rows_do_not_hide_a_leak_and_a_rare_class_is_not_one(project, rows):
    rows["typology"] = pd.Series(np.where(rows.index % 50, "common", "rare")).where(rows["typology"].notna())
    shares = rows["Car"] + rows["Pole"]
    rows["green_view"] = shares.mask(rows.index % 60 == 0, 10 * shares.max()).where(
        rows["green_view"].notna()
    )
    message = failure(project, rows)
    assert "green_view from raw features" in message and "typology from" not in message


def test_one_task_with_too_few_labels(project, rows):
    lost = rows.index[rows["partition"] == "source_val"][5:]
    rows.loc[lost, "typology"] = None
    assert "rows labelled for typology, source_val" in failure(project, rows)
