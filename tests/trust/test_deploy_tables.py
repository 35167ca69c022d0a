"""`streetshift deploy transfer`: each access regime's fit becomes a model that the other commands use."""

import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import TINY_TRANSFER, change_settings, make_project, run_stages
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.runtime.hashing import PACKAGE, files_under
from streetshift.transfer import paths
from streetshift.transfer.calibration import correct_with_labels
from streetshift.transfer.model import DeployedTransfer
from streetshift.transfer.results.predictions import read_run

FEATURES = list("abcd")
METHODS = ["linear", "coral", "conditional_adapter", "local", "nearest"]
# It is exact on its training rows, so intervals from those would have no width.
NEAREST = """
from streetshift.transfer.methods.base import Access, Fitted, Method
from streetshift.transfer.methods.local import Options

def fit(data, options, run):
    return Fitted({"rows": data.train.features, "labels": data.train.labels})

def predict(weights, inputs):
    distances = ((inputs.features[:, None] - weights["rows"]) ** 2).sum(axis=2)
    return weights["labels"][distances.argmin(axis=1), None]

METHOD = Method(Access.LOCAL, fit, predict, Options)
"""


def streets(city, size, seed):
    """Bogotá's streets, and their heights, are unlike any other city's."""
    random, number = np.random.default_rng(seed), ["Berlin", "Lyon", "Oslo", "Bogotá"].index(city)
    rows = pd.DataFrame(random.normal(size=(size, 5)), columns=[*FEATURES, "sky"])
    rows["height"] = rows["a"] - rows["b"] + random.normal(0, 0.5, size)
    if city == "Bogotá":
        rows[[*FEATURES, "height"]] += 8
    ids = [f"{number}-{seed}-{row}" for row in range(size)]
    position = {"lat": 10 * number + random.random(size) / 20, "lon": random.random(size) / 20}
    return rows.assign(image_id=ids, city=city, **position)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("fits")
    cities = ["Berlin", "Lyon", "Oslo", "Bogotá"]
    pd.concat(streets(city, 1500, seed) for seed, city in enumerate(cities)).to_csv(
        root / "rows.csv", index=False
    )
    (root / "methods").mkdir()
    (root / "methods/nearest.py").write_text(NEAREST)
    settings = {
        "source.path": "rows.csv",
        "cities.source": cities[:2],
        "tasks": {"height": {"column": "height", "kind": "regression", "without_vegetation": False}},
        "features": {"columns": FEATURES, "counts": [], "context": ["lat", "sky"], "vegetation": []},
        "partition.caps": {"source_train": 300, "source_val": 300, "target_adapt": 800, "target_test": 200},
        "methods": METHODS,
        "seeds": [7, 3],
        "options.nearest": {"validation_share": 0.4},
    }
    own = {
        "code": str(PACKAGE),
        "own_methods": {"transfer": {"nearest": "methods/nearest.py"}, "lifelong": {}},
    }
    make_project(root, TINY_TRANSFER | own | {f"transfer.{key}": value for key, value in settings.items()})
    run_stages(root, "prepare", "gate", *(f"fit {method}" for method in METHODS), "best")
    return root


@pytest.fixture
def project(fitted, tmp_path):
    with chdir(shutil.copytree(fitted, tmp_path / "project")):
        yield Path.cwd()


def run(command):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def deploy(arguments, out="out"):
    run(f"deploy transfer {arguments} --out {out}")
    return DeployedTransfer.load(Path(out), trust=True)


def card(folder="out"):
    return " ".join(Path(folder, "MODEL_CARD.md").read_text().split())


def coverage(found, rows):
    return rows["height"].between(found["height_low"], found["height_high"]).mean()


def test_a_source_only_fit_becomes_what_best_is(project):
    model, best = deploy("linear"), project / paths.DEPLOYED / "height/best"
    for name in ("MODEL_CARD.md", "weights.safetensors", "trust/model.json", "trust/weights.safetensors"):
        assert Path("out", name).read_bytes() == (best / name).read_bytes()
    assert [row["city"] for row in model.facts["scores"]] == ["Bogotá", "Oslo"]
    assert "saw no other" in card() and "method.py" not in card()


@pytest.mark.parametrize(
    ("method", "city", "regime"),
    [
        ("coral", "Oslo", "adapted to Oslo with unlabelled rows"),
        ("conditional_adapter", "Oslo", "columns of context: lat, sky"),
        ("local", "Bogotá", "labels from Bogotá itself"),
    ],
)
def test_a_fit_for_one_city_covers_fresh_rows_there_and_is_calibrated(project, method, city, regime):
    model, fresh = deploy(f"{method} --city {city}"), streets(city, 3000, seed=9)
    fresh.to_csv("fresh.csv", index=False)
    run("predict fresh.csv --model out --out found.csv")
    found = pd.read_csv("found.csv")
    # The fewest validation rows, 160, leave the coverage a standard deviation of 0.024.
    assert coverage(found, fresh) == pytest.approx(0.9, abs=0.06) and found["applicable"].mean() > 0.9
    assert regime in card()

    test = pd.read_parquet(paths.rows_path("primary")).query("partition == 'target_test' and city == @city")
    reported = (
        read_run(f"primary-{method}")[1]
        .query(f"city == @city and seed == {model.model.about['seed']}")
        .merge(test, on="image_id")
    )
    (scores,) = model.facts["scores"]
    assert (scores["city"], scores["rows"]) == (city, len(test))
    assert scores["error"] == pytest.approx((reported["value"] - reported["height"]).abs().mean(), abs=1e-5)
    assert scores["coverage"] == pytest.approx(coverage(model.predict(test), test), abs=1e-5)

    run("suggest fresh.csv --model out --out chosen.csv --count 200")
    chosen = pd.read_csv("chosen.csv").drop(columns="height").merge(fresh[["image_id", "height"]])
    chosen.assign(height=chosen["height"] + 1).to_csv("labelled.csv", index=False)
    run("calibrate labelled.csv --model out --out calibrated")
    taller = fresh.assign(height=fresh["height"] + 1)
    assert coverage(DeployedTransfer.load(Path("calibrated")).predict(taller), taller) == pytest.approx(
        0.9, abs=0.06
    )
    run("calibrate fresh.csv --model out --out adapted --method coral")
    assert coverage(DeployedTransfer.load(Path("adapted")).predict(fresh), fresh) == pytest.approx(
        0.9, abs=0.06
    )
    assert "before calibration" in card("adapted") and "adapted to the city of its" in card("adapted")


def test_a_local_fit_takes_its_intervals_and_its_limit_from_rows_that_it_was_not_trained_on(project):
    model = deploy("nearest --city bogota")
    assert set(model.source["city"]) == {"Bogotá"} and model.model.about["seed"] == 3
    np.testing.assert_array_equal(model.applicability.reference, model.model.weights["rows"])
    fresh = streets("Bogotá", 3000, seed=9)
    assert coverage(model.predict(fresh), fresh) == pytest.approx(0.9, abs=0.05)
    validation = model.source.query("partition == 'source_val'")
    lower, upper = np.percentile(
        model.applicability.index(model.model.encoding.inputs(validation).features), [25, 75]
    )
    assert model.applicability.threshold == pytest.approx(upper + 1.5 * (upper - lower))
    assert not model.applies(streets("Berlin", 100, seed=9)).any()


def test_a_users_method_stays_with_each_copy_and_the_card_says_that_it_runs(project):
    model, rows = deploy("nearest --city Oslo --seed 7"), streets("Oslo", 50, seed=9)
    correct_with_labels(model, rows, np.arange(50))[0].save(Path("calibrated"))
    assert model.model.about["seed"] == 7
    for folder in ("out", "calibrated"):
        assert Path(folder, "method.py").read_text() == NEAREST
        assert "Using this model runs `method.py`" in card(folder)
        with pytest.raises(UserError, match="--trust-code"):
            DeployedTransfer.load(Path(folder))


def test_test_labels_change_the_scores_and_no_interval(project):
    fits = ["linear", "coral --city Oslo", "nearest --city Oslo"]
    before = [deploy(fit, f"before-{number}") for number, fit in enumerate(fits)]
    test = pd.read_parquet(paths.rows_path("primary")).query("partition == 'target_test'")
    rows = pd.read_csv("rows.csv")
    rows.loc[rows["image_id"].isin(test["image_id"]), "height"] += 5
    rows.to_csv("rows.csv", index=False)
    run_stages(project, "prepare")
    with pytest.raises(UserError, match="changed after the gate passed"):
        deploy("linear")
    run_stages(project, "gate")
    with pytest.raises(UserError, match="not of the present prepared data"):
        deploy("linear")
    run_stages(project, "fit linear", "fit coral", "fit nearest")
    for number, (fit, old) in enumerate(zip(fits, before, strict=True)):
        new = deploy(fit, f"after-{number}")
        pd.testing.assert_frame_equal(new.predict(test), old.predict(test))
        assert new.facts["scores"][-1]["coverage"] < 0.1 < 0.8 < old.facts["scores"][-1]["coverage"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dann", "not in transfer.methods. Choose from linear, coral"),
        ("linear --task width", "no fit for the task width. Choose from height"),
        ("linear --city Oslo", "Leave out --city"),
        ("coral", "Give --city. Choose from Bogotá, Oslo"),
        ("coral --city Berlin", "no fit for the city Berlin. Choose from Bogotá, Oslo"),
        ("local --city Oslo --seed 0", "no fit for the seed 0. Choose from 7, 3"),
    ],
)
def test_a_wrong_option_lists_the_choices(project, arguments, message):
    with pytest.raises(UserError, match=message):
        deploy(arguments)
    assert not Path("out").exists()


def test_a_fit_that_is_missing_or_no_longer_the_projects_is_refused(project):
    shutil.rmtree(paths.FITS / "linear")
    with pytest.raises(UserError, match="seed-7 is missing"):
        deploy("linear")
    change_settings(project, {"transfer.options.local.validation_share": 0.21})
    with pytest.raises(UserError, match="validation_share has changed"):
        deploy("local --city Oslo")
    Path("methods/nearest.py").write_text(NEAREST + "# Edited.\n")
    with pytest.raises(UserError, match="fitted by other code"):
        deploy("nearest --city Oslo")


def test_a_model_is_replaced_only_by_force_and_never_put_where_dvc_deletes(project):
    deploy("linear")
    written = {path: path.read_bytes() for path in files_under([Path("out")])}
    with pytest.raises(UserError, match="--force"):
        deploy("coral --city Oslo")
    assert {path: path.read_bytes() for path in written} == written
    assert deploy("coral --city Oslo --force").model.method == "coral"
    with pytest.raises(UserError, match="belongs to `dvc repro`"):
        deploy("linear --force", "models/transfer/height/linear")


def test_the_error_of_a_bare_fit_gives_the_command_that_deploys_it(project):
    with pytest.raises(UserError, match="without intervals") as error:
        DeployedTransfer.load(paths.fit_folder("local", "height", "Bogotá", 7))
    run(str(error.value).split("`")[1].removeprefix("streetshift "))
    about = DeployedTransfer.load(Path("FOLDER")).model.about
    assert (about["method"], about["city"], about["seed"]) == ("local", "Bogotá", 7)
