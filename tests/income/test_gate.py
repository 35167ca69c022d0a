"""Each rule of the gate, against prepared data in which its fault has been planted."""

from dataclasses import replace

import numpy as np
import pytest
from income.support import SOURCE, TARGET, run, set_params

from streetshift.errors import UserError
from streetshift.gates.suites import pass_gate
from streetshift.income.data.dataset import TEST, TRAIN, VALIDATION, Split, load_splits, save_splits
from streetshift.income.data.facts import gather_facts
from streetshift.tables.preprocessing import fit_preprocessing

FAULTS = {}


def fault(rule):
    return lambda plant: FAULTS.setdefault(rule, plant)


def first(table, fate):
    return table.index[table["fate"] == fate][0]


def readmit(joined, split, reason):
    """Put an excluded image of a training tract back into training."""
    in_training = joined.images["tract_id"].isin(split.rows(TRAIN)[0]["tract_id"])
    split.images.loc[first(split.images[in_training], reason), "fate"] = TRAIN


@fault("image_tracts/inside_its_tract")
def image_in_another_tract(joined, split):
    joined.images.loc[0, "tract_id"] = joined.tracts["tract_id"].iloc[-1]


@fault("image_tracts/counted_once")
def image_counted_twice(joined, split):
    joined.images.loc[0, "image_id"] = joined.images.loc[1, "image_id"]


@fault("partition_counts/planned")
def target_tract_in_training(joined, split):
    split.tracts.loc[first(split.tracts.dropna(), TEST), "fate"] = TRAIN


@fault("partition_counts/minimum")
def no_validation(joined, split):
    split.tracts["fate"] = split.tracts["fate"].replace(VALIDATION, "lost")


@fault("missing_targets/never_filled")
def suppressed_income_as_zero(joined, split):
    split.tracts["observed"] = split.tracts["observed"].fillna(0)


@fault("missing_targets/counts_reconcile")
def income_lost(joined, split):
    split.tracts.loc[first(split.tracts.dropna(), TEST), "observed"] = np.nan


@fault("missing_targets/target_varies")
def constant_income(joined, split):
    split.tracts["observed"] *= 0


@fault("tract_observations/one_row_a_tract")
def tract_on_both_sides(joined, split):
    split.tracts.loc[first(split.tracts, TRAIN), "tract_id"] = split.rows(VALIDATION)[0]["tract_id"].iloc[0]


@fault("tract_observations/enough_images")
def nine_images(joined, split):
    own = joined.images["tract_id"] == split.rows(TRAIN)[0]["tract_id"].iloc[0]
    split.images.loc[split.images.index[own & (split.images["fate"] == TRAIN)][9:], "fate"] = "lost"


@fault("tract_observations/images_in_window")
def old_image(joined, split):
    readmit(joined, split, "outside_window")


@fault("tract_observations/features_are_means")
def mean_over_excluded_images_too(joined, split):
    means = joined.features["Car"].groupby(joined.images["tract_id"]).mean()
    split.features["Car"] = split.tracts["tract_id"].map(means)


@fault("tract_observations/fitted_tracts_have_outcomes")
def training_without_income(joined, split):
    split.tracts.loc[first(split.tracts, "outcome_missing"), "fate"] = TRAIN


@fault("split_leakage/no_repeated_id")
def image_on_both_sides(joined, split):
    held_out = split.images.loc[first(split.images, VALIDATION), "image_id"]
    split.images.loc[first(split.images, TRAIN), "image_id"] = held_out


@fault("split_leakage/no_shared_sequence")
def shared_sequence(joined, split):
    readmit(joined, split, "shares_held_out_sequence")


@fault("split_leakage/no_identical_image")
def validation_copy_of_a_test_image(joined, split):
    joined.images["sha256"] = joined.images["image_id"]
    joined.images.loc[[first(split.images, VALIDATION), first(split.images, TEST)], "sha256"] = "same"


@fault("split_leakage/buffer_is_empty")
def image_in_buffer(joined, split):
    lat, lon = joined.images.loc[first(split.images, VALIDATION), ["lat", "lon"]]
    joined.images.loc[first(split.images, TRAIN), ["lat", "lon"]] = lat + 0.0005, lon


@fault("forbidden_features/no_forbidden_feature")
def median_income_as_feature(joined, split):
    split.features["v06006"] = 1.0


@fault("preprocessing/fitted_on_training_rows")
def scaled_with_target_tracts(joined, split):
    split.plan.preprocessing.update(fit_preprocessing(split.features.dropna(), list(split.features)))


@fault("linear_probe/target_is_not_given_away")
def disguised_log_income(joined, split):
    split.features["prices"] = 3 - np.log1p(split.tracts["observed"])


@fault("determining_features/no_feature_determines_the_target")
def root_of_income_in_some_images(joined, split):
    income = joined.images["tract_id"].map(split.tracts.set_index("tract_id")["observed"])
    joined.features["Car"] = np.sqrt(income).where(np.random.default_rng(0).random(len(income)) < 0.6, 0)


@fault("determining_features/no_partial_copy_of_the_target")
def income_in_some_tracts(joined, split):
    split.features["Car"] = split.tracts["observed"].where(split.tracts.index % 3 > 0, split.features["Car"])


@pytest.mark.parametrize("rule", FAULTS)
def test_a_planted_fault_fails_its_rule(project, joined, settings, rule):
    # Two features are as good as 65 here, and quicker to check.
    split = load_splits()[0]
    scaling = {name: split.plan.preprocessing[name] for name in ("Car", "Pole")}
    split = Split(
        replace(split.plan, preprocessing=scaling), split.tracts, split.images, split.features[[*scaling]]
    )
    FAULTS[rule](joined, split)
    suite = rule.split("/")[0]
    facts = gather_facts(joined, [split], settings.partition, {})
    with pytest.raises(UserError, match=rf"{rule}: .*\n +Broken by \d"):
        pass_gate("income", {suite: facts[suite]}, synthetic=True)


def test_exact_counts_are_of_the_tracts_scored_in_an_area(project, joined, settings):
    splits = load_splits()
    scored = splits[0].rows(TEST)[0]["observed"].count()
    facts = gather_facts(joined, splits, settings.partition, {TARGET: scored, SOURCE: 5})
    with pytest.raises(UserError, match=rf"partition_counts/exact.*\n +Broken by 1 of.*\n.*{SOURCE}"):
        pass_gate("income", {"partition_counts": facts["partition_counts"]}, synthetic=True)
    set_params({"income.exact_counts": {"Atlantis": 1}})
    with pytest.raises(UserError, match="Atlantis is not one of"):
        run("gate")


def test_fitting_refuses_data_that_has_not_passed_or_changed_since(project):
    with pytest.raises(UserError, match="has not passed its gate"):
        run("fit")
    run("gate")
    save_splits([replace(split, features=split.features + 1) for split in load_splits()])
    with pytest.raises(UserError, match="changed after the gate passed"):
        run("fit")
