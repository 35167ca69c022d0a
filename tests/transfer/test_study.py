"""Every stage of the study, run once on generated data."""

import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from projects import change_settings, run_stages
from sklearn import metrics

from streetshift.errors import UserError
from streetshift.runtime.files import WORK, read_json
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer import fitting, paths
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import METHODS
from streetshift.transfer.results.predictions import read_run
from streetshift.transfer.stages.fit import fit
from streetshift.transfer.stages.prepare import prepare
from streetshift.transfer.stages.summary import summarise

SENSITIVITIES = ["coefficients", "zero_alignment", "short_budgets", "vegetation", "composite"]


@pytest.fixture(scope="module")
def study(prepared_once, tmp_path_factory):
    root = shutil.copytree(prepared_once, tmp_path_factory.mktemp("study") / "project")
    settings = {
        "transfer.methods": list(METHODS),
        "transfer.seeds": [42, 123],
        "transfer.further_methods": ["direct", "dann"],
        "transfer.continuation.parents": ["direct", "dann"],
        "transfer.sensitivities.methods": ["direct", "dann", "moment_alignment", "conditional_adapter"],
        "transfer.sensitivities.run": SENSITIVITIES,
    }
    change_settings(root, settings)
    run_stages(
        root, *(f"fit {method}" for method in METHODS), "best", "spatial buffer_200", "spatial opposite_side"
    )
    run_stages(
        root,
        "continuation direct",
        "continuation dann",
        *(f"sensitivity {s}" for s in SENSITIVITIES),
        "summary",
    )
    with chdir(root):
        yield root


def table(name):
    return pd.read_csv(paths.TABLES / f"{name}.csv")


def test_the_headline_equals_scikit_learns_metrics_averaged_over_seeds_then_cities(study):
    headline, (_, predictions) = read_json(paths.HEADLINE), read_run("primary-dann")
    truth = pd.read_parquet(paths.rows_path("primary"))[["image_id", "green_view", "typology"]]
    oracles = {
        ("green_view", "mae"): lambda r: metrics.mean_absolute_error(r["green_view"], r["value"]),
        ("green_view", "r2"): lambda r: metrics.r2_score(r["green_view"], r["value"]),
        ("typology", "macro_f1"): lambda r: metrics.f1_score(
            r["typology"], r["label"], labels=r["typology"].unique(), average="macro"
        ),
    }
    for (task, metric), oracle in oracles.items():
        rows = predictions[predictions["task"] == task].merge(truth)
        assert rows[task].isna().any()
        expected = (
            rows.dropna(subset=task).groupby(["city", "seed"]).apply(oracle).groupby("city").mean().mean()
        )
        assert headline[task]["dann"][metric]["mean"] == pytest.approx(expected, abs=2e-6)
    assert set(headline["typology"]) == {*METHODS, "best"}
    assert set(headline) == {"typology", "green_view", "data"}


def test_everything_says_synthetic(study):
    for path in files_under([paths.HEADLINE, paths.TABLES, study / "metrics/gates"]):
        assert "synthetic" in path.read_text(), path
    assert TransferModel.load(paths.DEPLOYED / "typology/best").about["data"] == "synthetic"


def test_source_only_methods_are_fitted_once_a_seed_and_deterministic_ones_once(study):
    fits = table("fits").query("analysis == 'primary' and task == 'typology'")
    assert fits["method"].value_counts()[["direct", "dann", "linear", "coral"]].tolist() == [2, 4, 1, 2]
    assert fits[["inputs_sha256", "settings_sha256", "code_sha256"]].notna().all(axis=None)


def test_the_deployed_model_is_the_best_source_only_one_on_validation_and_gives_the_reported_predictions(
    study,
):
    rows = pd.read_parquet(paths.rows_path("primary"))
    validation = rows[rows["partition"] == "source_val"].dropna(subset="green_view")
    selection = table("selection").query("task == 'green_view'").set_index("method")
    assert set(selection.index) == {
        "constant",
        "direct",
        "augmentation",
        "linear",
        "boosted_trees",
        "ensemble",
    }
    linear = TransferModel.load(paths.fit_folder("linear", "green_view", None, 42))
    error = (
        (linear.predict(validation) - validation["green_view"])
        .abs()
        .groupby(validation["city"])
        .mean()
        .mean()
    )
    assert selection.loc["linear", "source_validation"] == pytest.approx(error, abs=2e-6)

    deployed = TransferModel.load(paths.DEPLOYED / "green_view/best")
    assert deployed.method == selection["source_validation"].idxmin()
    reported = read_run("primary-best")[1].query("task == 'green_view'")
    np.testing.assert_array_equal(
        deployed.predict(rows[rows["partition"] == "target_test"]), reported["value"]
    )
    with pytest.raises(UserError, match="no column 'Car'"):
        deployed.predict(rows.drop(columns="Car"))


def test_continuations_start_from_their_parents_on_fixed_test_ids(study):
    _, continued = read_run("continuation-dann")
    _, parents = read_run("primary-dann")
    keys = ["task", "seed", "image_id"]
    paired = continued[continued["task"] == "green_view"].merge(parents[[*keys, "value"]], on=keys)
    assert paired.groupby("variant").size().to_dict() == dict.fromkeys(
        ["0", "20", "40"], (parents["task"] == "green_view").sum()
    )
    drift = (paired["value_x"] - paired["value_y"]).abs()
    assert 0 < drift.mean() < paired["value_y"].std() / 2
    assert table("label_budgets").groupby("budget")["status"].unique().map(list).to_dict() == {
        20: ["estimated"], 40: ["estimated"], 1000: ["unavailable"],
    }  # fmt: skip


def test_every_analysis_reaches_its_table(study):
    sensitivities = table("sensitivities")
    assert set(sensitivities["analysis"]) == set(SENSITIVITIES)
    assert set(sensitivities.query("analysis == 'vegetation'")["task"]) == {"green_view"}
    assert (sensitivities.query("metric == 'mae'")["mean"] != 0).all()
    assert set(table("spatial")["setting"]) == {"primary", "buffer_200", "opposite_side", "all"}
    assert table("confusion").query("method == 'dann'")["rows"].sum() == table("class_support")["rows"].sum()


def outputs():
    return {path: file_sha256(path) for path in files_under([paths.PREDICTIONS, paths.FITS])}


def test_results_do_not_depend_on_the_workers_and_finished_fits_are_not_repeated(project, monkeypatch):
    run_stages(project, "fit dann")
    alone = outputs()
    shutil.rmtree(WORK)
    change_settings(project, {"compute.workers": 2})
    run_stages(project, "fit dann")
    assert outputs() == alone

    next(WORK.glob("transfer/*/weights.safetensors")).write_bytes(b"damaged")
    refitted, fit_anew = [], fitting._fit
    monkeypatch.setattr(
        fitting, "_fit", lambda *arguments: refitted.append(arguments) or fit_anew(*arguments)
    )
    change_settings(project, {"compute.workers": 1})
    run_stages(project, "fit dann")
    assert outputs() == alone and len(refitted) == 1

    change_settings(project, {"transfer.options.dann.coefficient": 0.1})
    run_stages(project, "fit dann")
    assert len(refitted) == 1 + 4


def test_the_stages_functions_give_values_and_write_no_output(project):
    settings, compute, dataset = TransferSettings.load(), Compute.load(), TableDataset.load()
    (project / "params.yaml").unlink()
    before = files_under([project])
    files = dict(prepare(settings))
    results = fit(settings, compute, dataset, "constant")
    predictions = pd.concat(result.predictions.to_pandas() for result in results).astype(
        {"label": "category"}
    )
    run = "primary", [result.record for result in results], predictions.query("partition == 'target_test'")
    scores = summarise(dataset, [run], settings.bootstrap)["methods"].set_index(["task", "metric"])["mean"]

    assert files_under([project]) == before
    assert {*files} == {*files_under([paths.PREPARED])} and files[paths.DATASET] == dataset.model_dump()
    rows = dict(list(files[paths.rows_path("primary")].groupby("partition")))
    mean, test = rows["source_train"]["green_view"].mean(), rows["target_test"]
    assert results[0].model.weights["outputs"] == pytest.approx([mean])
    errors = (test["green_view"] - mean).abs().groupby(test["city"]).mean()
    assert scores["green_view", "mae"] == pytest.approx(errors.mean(), abs=1e-6)


def test_a_diverged_fit_is_reported_and_not_scored(project, capsys):
    change_settings(
        project,
        {
            "transfer.training.learning_rate": 1e30,
            "transfer.methods": ["constant", "direct"],
            "transfer.partition.further": [],
        },
    )
    run_stages(project, "fit constant", "fit direct", "best", "summary")
    assert "diverged" in capsys.readouterr().err
    assert table("fits").query("method == 'direct'")["status"].str.startswith("diverged").all()
    assert set(read_json(paths.HEADLINE)["green_view"]) == {"constant", "best"}


def test_a_misspelt_option_is_named(project):
    change_settings(project, {"transfer.options.dann": {"coeficient": 0.1, "discriminator_units": 4}})
    with pytest.raises(
        UserError, match=r"dann.coeficient is not a setting. Did you mean transfer.options.dann.coefficient"
    ):
        run_stages(project, "fit dann")


def test_the_summary_is_empty_when_the_study_is_off(project):
    change_settings(project, {"studies.transfer": []})
    run_stages(project, "summary")
    assert read_json(paths.HEADLINE) == {}
