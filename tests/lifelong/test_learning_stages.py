"""The stages from embedding to the summary, run on drawn photos."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong.toys import CITIES, CPU, small_params, write_project
from PIL import Image
from scipy.stats import spearmanr

from streetshift.errors import UserError
from streetshift.lifelong import fitting, stream
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.paths import (
    BEST_MODEL,
    HEADLINE,
    METHOD_MODELS,
    METRICS,
    PREDICTIONS,
    VALIDATION_SCORES,
    VOTES,
)
from streetshift.lifelong.results import scoring
from streetshift.lifelong.stages import embed, experiment, explain, fit, folds, score, select, summary
from streetshift.runtime.files import WORK, read_json, write_json
from streetshift.runtime.hashing import files_under
from streetshift.settings.lifelong import LifelongSettings
from streetshift.vision.embedding import Embedder


@pytest.fixture
def project(drawn, backbones, workspace):
    def write(changes=None, images=drawn, votes=None, workers=1):
        params = small_params(backbones, changes)
        params["compute"]["workers"] = workers
        write_project(images, params, votes)

    return write


def fitted(method):
    """A method's predictions and model, as bytes."""
    fit.run(method)
    files = [PREDICTIONS / f"{method}.parquet", *files_under([METHOD_MODELS / method])]
    return [path.read_bytes() for path in files]


def test_the_study_end_to_end(project, drawn):
    test = drawn.query("partition == 'test'").sort_values("bright")["image_id"].tolist()
    votes = [
        (test[-1], test[0], "bright", "left"),
        (test[1], test[-2], "bright", "right"),
        (test[0], test[-2], "bright", "left"),
        (test[0], test[1], "bright", "equal"),
        (test[0], "Arlen-0", "bright", "left"),
    ]
    names = {"macro": {"dusk": ["Arlen-0"]}}
    project({"methods": ["hvsp_ll", "probe"], "explain.photos": 1, "explain.names": names}, votes=votes)
    embed.run()
    for method in ("hvsp_ll", "probe"):
        fit.run(method)
    for stage in (score, select, explain, summary):
        stage.run()

    # The headline again, from the predictions, with SciPy.
    rows = pd.read_parquet(PREDICTIONS / "hvsp_ll.parquet").merge(drawn[["image_id", "bright", "warm"]])
    rows = rows.query("stream == 'main' and partition == 'test' and view == 'plain'")
    accuracy = rows.groupby(["seed", "step", "city"]).apply(
        lambda cell: np.mean(
            [spearmanr(cell[f"score:{d}"], cell[d], nan_policy="omit")[0] for d in ("bright", "warm")]
        )
    )
    r = accuracy.to_numpy().reshape(2, 3, 3)
    expected = {
        "spearman": r[:, 2].mean(axis=1),
        "gap": r[:, 2].std(axis=1),
        "worst_city": r[:, 2].min(axis=1),
        "bwt": (r[:, 2, 0] - r[:, 0, 0] + r[:, 2, 1] - r[:, 1, 1]) / 2,
        "fwt": (r[:, 0, 1] + r[:, 1, 2]) / 2,
    }
    headline = read_json(Path("metrics/lifelong.json"))
    for metric, by_seed in expected.items():
        assert headline["hvsp_ll"][metric] == pytest.approx(
            {"mean": by_seed.mean(), "sd": by_seed.std(ddof=1)}, abs=1e-6
        )
    assert headline["probe"]["pairwise_accuracy"]["mean"] == pytest.approx(2 / 3, abs=1e-6)

    tables = {path.stem: pd.read_csv(path) for path in METRICS.rglob("*.csv")}
    assert headline["data"] == "synthetic"
    assert all(set(table["data"]) == {"synthetic"} for table in tables.values())
    held_out = tables["held_out"].set_index(["method", "city"])["spearman"]
    assert held_out["hvsp_ll"].to_dict() == pytest.approx({"Corve": r[:, 1, 2].mean()})
    errors = tables["dimensions"].set_index(["method", "dimension", "condition"])["mae"]
    assert errors["probe", "bright", "degraded"] > errors["probe", "bright", "clean"]
    assert tables["sizes"]["kept_photos"].tolist() == [20, 0]
    assert tables["shares"].groupby("tier")["share"].sum().tolist() == pytest.approx([1, 1, 1], abs=1e-2)
    assert tables["shares"]["anchor"].str.contains("dusk").sum() == 1
    assert sum(Image.open(path).width > 300 for path in METRICS.glob("explanations/*.png")) == 4


def test_the_plain_functions_write_no_output_and_give_the_stages_results(project):
    project({"methods": ["probe"]})
    dataset, votes = PhotoDataset.load(), pd.read_parquet(VOTES)
    fitted = fitting.fit("probe", dataset, LifelongSettings.load(), CPU)
    headline = scoring.summarise(scoring.score([fitted.predictions], dataset, votes))
    assert fitted.learners[0].cities == CITIES
    assert not any(path.exists() for path in (PREDICTIONS, METHOD_MODELS, METRICS))
    fit.run("probe")
    score.run()
    assert read_json(HEADLINE) == {"data": "synthetic"} | headline


def test_the_best_model_is_the_best_on_validation_data_that_keeps_no_more_than_its_buffer(project):
    project({"seeds": 1})
    for method in ("finetune", "probe", "joint"):
        fit.run(method)
    write_json(VALIDATION_SCORES, {"spearman": {"finetune": 0.2, "probe": 0.3, "joint": 0.9}})
    select.run()
    assert read_json(BEST_MODEL / "model.json")["description"]["method"] == "probe"


def test_test_labels_reach_neither_a_fit_nor_the_choice_of_model(project, drawn):
    def outcome(images):
        project({"methods": ["hvsp_ll"], "seeds": 1}, images)
        shutil.rmtree(WORK, ignore_errors=True)
        files = fitted("hvsp_ll")
        score.run()
        return files, VALIDATION_SCORES.read_bytes(), (METRICS / "methods.csv").read_bytes()

    flipped = drawn.assign(bright=drawn["bright"].where(drawn["partition"] != "test", 1 - drawn["bright"]))
    before, after = outcome(drawn), outcome(flipped)
    assert before[:2] == after[:2]
    assert before[2] != after[2]


def test_appending_a_city_embeds_and_trains_only_that_city(project, drawn, workspace, monkeypatch):
    monkeypatch.setenv("STREETSHIFT_CACHE", str(workspace / "cache"))
    project({"seeds": 1}, drawn[drawn["city"] != "Corve"])
    fit.run("hvsp_ll")

    trained, embedded = [], set()
    absorb, fill = stream.absorb, Embedder._fill
    monkeypatch.setattr(stream, "absorb", lambda *a: (trained.append(a[1].city), absorb(*a)))
    monkeypatch.setattr(Embedder, "_fill", lambda e, rows: (embedded.update(rows["city"]), fill(e, rows)))
    project({"seeds": 1})
    appended = fitted("hvsp_ll")
    assert (trained, embedded) == (["Corve"], {"Corve"})

    shutil.rmtree(WORK)
    assert fitted("hvsp_ll") == appended


def test_a_changed_label_or_setting_is_never_served_from_a_checkpoint(project, drawn):
    seen = []
    relabelled = drawn.assign(bright=drawn["bright"].where(drawn.index != 0, 0.99))
    for changes, images in [({}, drawn), ({}, relabelled), ({"training.dropout": 0.3}, drawn)]:
        project({"seeds": 1} | changes, images)
        seen.append(fitted("finetune")[0])
    assert len(set(seen)) == 3


def test_results_depend_on_neither_row_order_nor_workers(project, drawn):
    project()
    serial = fitted("derpp")
    shutil.rmtree(WORK)
    project(images=drawn[::-1], workers=2)
    assert fitted("derpp") == serial


def test_a_held_out_city_is_left_out_of_a_stream_of_its_own(project):
    project({"stream.held_out": ["Arlen"], "stream.order": ["Corve"]})
    fit.run("probe")
    orders = pd.read_parquet(PREDICTIONS / "probe.parquet").groupby("stream")["trained_on"].unique()
    assert orders.map(list).to_dict() == {"main": ["Corve", "Arlen", "Brook"], "held_out": ["Corve", "Brook"]}


def test_experiments(project):
    grid = {"equity_weights": [0.6, 3], "retention_weights": [0], "spread_weights": [0.3, 1], "seeds": 1}
    names = ["ablations", "sensitivity", "orders"]
    changes = {
        "experiment.sensitivity": grid,
        "experiment.ablations.seeds": 1,
        "experiment.orders.shuffles": 2,
    }
    project(changes | {"methods": ["probe"], "experiments": names, "training.epochs": 2})
    fit.run("probe")
    for name in names:
        experiment.run(name)
    score.run()
    ablations, sensitivity, orders = (pd.read_csv(METRICS / f"experiments/{name}.csv") for name in names)

    assert ablations["mae"].nunique() == 8
    assert ablations["pareto"][ablations["spearman"].idxmax()]
    points = sensitivity[["equity_weight", "retention_weight", "spread_weight"]].to_numpy().tolist()
    assert points == [[0.6, 1.2, 0.3], [0.6, 0, 0.3], [3, 0, 0.3], [0.6, 1.2, 1]]
    assert sensitivity.query("chosen").index.tolist() == [sensitivity["validation_spearman"].idxmax()]
    assert [sorted(order.split(" > ")) for order in orders["variant"]] == [CITIES] * 3
    assert ablations["mae"][0] == sensitivity["mae"][0] == orders["mae"][0]


def test_folds_leave_the_test_photos_alone_and_find_no_skill_in_shuffled_labels(project, drawn):
    def table(images):
        project({"folds.repeats": 1, "folds.count": 3}, images)
        folds.run()
        return pd.read_csv(METRICS / "folds.csv", index_col="learner")

    real = table(drawn)
    assert real.loc["probe", "spearman"] > 0.8
    assert real["gain"].tolist() == pytest.approx(
        (real["spearman"] - real.loc["probe", "spearman"]).tolist(), abs=1e-6
    )
    pd.testing.assert_frame_equal(table(drawn[drawn["partition"] != "test"]), real)
    noise = np.random.default_rng(0).random((2, len(drawn)))
    assert table(drawn.assign(bright=noise[0], warm=noise[1]))["spearman"].max() < 0.25


def test_one_city_has_no_transfer_figures(project, drawn):
    project({"methods": ["probe"]}, drawn[drawn["city"] == "Arlen"].drop(columns="indicator"))
    fit.run("probe")
    score.run()
    summary.run()
    assert read_json(Path("metrics/lifelong.json"))["probe"].keys() == {
        "spearman",
        "mae",
        "gap",
        "noise_gap",
        "worst_city",
    }
    assert pd.read_csv(METRICS / "deciles.csv").empty


@pytest.mark.parametrize(
    "stage", [embed.run, folds.run, lambda: fit.run("probe"), lambda: experiment.run("orders")]
)
def test_training_refuses_data_that_changed_after_the_gate(stage, project, drawn):
    project()
    drawn[1:].to_parquet("data/prepared/lifelong/images.parquet")
    with pytest.raises(UserError, match="changed after the gate"):
        stage()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ["hvsp"]}, "methods names hvsp, which is not in method"),
        ({"stream.order": ["Paris"]}, "lifelong.stream.order: there is no city Paris"),
        ({"stream.held_out": CITIES}, "names every city"),
        ({"method.dualprompt.city_blocks": [0]}, "only once"),
        ({"method.dualprompt.city_blocks": [4]}, "has 4 blocks"),
    ],
)
def test_bad_settings_are_named(changes, message, project):
    project(changes)
    with pytest.raises(UserError, match=message):
        fit.run("dualprompt")
