"""What a deployed model delivers: values inside the outcome's range, and the flag that trust.csv reports."""

import math
from contextlib import chdir
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from projects import TINY_TRANSFER, make_project, run_stages

from streetshift.transfer import paths
from streetshift.transfer.calibration import correct_with_labels
from streetshift.transfer.model import DeployedTransfer
from streetshift.transfer.results.predictions import read_run
from streetshift.trust.applicability import BlankRows

FEATURES = list("abcdef")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Shares that pile up at both ends, so that a line overshoots. Oslo has failed rows."""
    root, rng, size = tmp_path_factory.mktemp("deployed"), np.random.default_rng(0), 1200
    rows = pd.DataFrame(rng.normal(size=(size, 6)), columns=FEATURES)
    city = np.arange(size) % 3
    shade = (0.4 + 0.3 * rows[["a", "b", "c"]].sum(axis=1) + rng.normal(0, 0.15, size)).clip(0, 1)
    failed = (city == 2) & (rng.random(size) < 0.3)
    rows.loc[failed] = rng.choice([0, np.nan, 0.5], failed.sum())[:, None] * np.ones(6)
    rows.assign(
        image_id=[f"p{number}" for number in range(size)],
        city=np.array(["Berlin", "Lyon", "Oslo"])[city],
        lat=10 * city + rng.random(size) / 20,
        lon=rng.random(size) / 20,
        shade=shade,
        lit=0.1 + 0.6 * shade,
        noise=np.where(city == 2, 5 + shade, shade),
    ).to_csv(root / "rows.csv", index=False)
    settings = {
        "source.path": "rows.csv",
        "source.ranges": {"lit": [0.1, 0.7], "*": [-50, None]},
        "cities.source": ["Berlin", "Lyon"],
        "tasks": {
            x: {"column": x, "kind": "regression", "without_vegetation": False}
            for x in ("shade", "lit", "noise")
        },
        "features": {"columns": FEATURES, "counts": [], "context": [], "vegetation": []},
        "methods": ["linear", "coral", "local"],
        "options.dann.coefficient": 0.125,
    }
    make_project(root, TINY_TRANSFER | {f"transfer.{key}": value for key, value in settings.items()})
    run_stages(root, "prepare", "gate", "fit linear", "fit coral", "fit local", "best", "summary")
    with chdir(root):
        yield root


def load(task, partition="target_test"):
    rows = pd.read_parquet(paths.rows_path("primary"))
    return DeployedTransfer.load(paths.DEPLOYED / task / "best"), rows[rows["partition"] == partition]


@pytest.mark.parametrize(("task", "ends"), [("shade", (0, 1)), ("lit", (0.1, 0.7))])
def test_values_and_bounds_reach_the_inferred_or_declared_range_and_stay_inside(study, task, ends):
    deployed, test = load(task)
    assert deployed.range == ends
    unclipped = replace(deployed.model, range=(None, None)).predict(test)
    assert unclipped.min() < ends[0] and unclipped.max() > ends[1]
    found = deployed.predict(test).drop(columns="applicable")
    assert (found.min(axis=None), found.max(axis=None)) == ends
    np.testing.assert_allclose(found[task], unclipped.clip(*ends), atol=1e-6)
    for method in ("linear", "coral", "best"):
        scored = read_run(f"primary-{method}")[1].query("task == @task")["value"]
        assert (scored.min(), scored.max()) == pytest.approx(ends)


def test_a_fit_on_local_labels_beyond_the_inferred_range_is_not_held_to_it(study):
    assert load("noise")[0].range == (0, 1)
    assert read_run("primary-local")[1].query("task == 'noise'")["value"].min() > 4


def test_trust_csv_describes_what_predict_delivers(study):
    deployed, test = load("shade")
    found = deployed.predict(test)
    failed = test[FEATURES].nunique(axis=1) <= 1
    assert test[FEATURES].isna().all(axis=1).any() and not found["applicable"][failed].any()
    assert found["applicable"][~failed].mean() > 0.8
    expected = {
        "error": (found["shade"] - test["shade"]).abs().mean(),
        "coverage": test["shade"].between(found["shade_low"], found["shade_high"]).mean(),
        "width": (found["shade_high"] - found["shade_low"]).mean(),
        "flagged_share": 1 - found["applicable"].mean(),
    }
    reported = pd.read_csv(paths.TABLES / "trust.csv").set_index("task").loc["shade", list(expected)]
    assert reported.to_dict() == pytest.approx(expected, abs=2e-6)


def test_a_local_correction_stays_inside_the_range(study):
    deployed, pool = load("shade", "target_adapt")
    brighter = pool.assign(shade=(pool["shade"] + 0.3).clip(0, 1))
    calibrated, gain = correct_with_labels(deployed, brighter, np.arange(len(pool)))
    found = calibrated.predict(pool)
    assert gain.kept and found["shade"].mean() > deployed.predict(pool)["shade"].mean() + 0.1
    assert calibrated.outputs(pool).max() == found["shade_high"].max() == 1


def test_the_range_of_the_facts_holds_and_is_otherwise_inferred(study, tmp_path):
    deployed, test = load("lit")
    assert replace(deployed, facts={"task": "lit"}).range == (0, 1)
    replace(deployed, facts=deployed.facts | {"range": (0.2, math.inf)}).save(tmp_path / "open")
    opened = DeployedTransfer.load(tmp_path / "open")
    values = opened.predict(test)["lit"]
    assert opened.range == (0.2, math.inf) and values.min() == pytest.approx(0.2) and values.max() > 0.75


def test_the_model_keeps_the_projects_options_for_every_method(study):
    assert load("shade")[0].facts["study"]["options"]["dann"]["coefficient"] == 0.125


@pytest.mark.parametrize("filler", [0, np.nan, 1])
@pytest.mark.parametrize(("share", "flagged"), [(0, True), (0.03, True), (0.3, False)])
def test_a_blank_row_is_flagged_unless_such_rows_are_ordinary(filler, share, flagged):
    train = np.random.default_rng(0).poisson(2, (1000, 12)).astype(float)
    train[: int(1000 * share)] = filler
    assert BlankRows.fit(train).among(np.array([[filler] * 12, train[-1]])).tolist() == [flagged, False]


@pytest.mark.parametrize("features", [1, 2, 3])
def test_few_counts_are_alike_by_chance(features):
    train = np.random.default_rng(0).poisson(1.5, (1000, features)).astype(float)
    assert not BlankRows.fit(train).among(train).any()
