"""`streetshift deploy lifelong`, and a loaded photo model whose folder is gone."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import change_settings, run_stages, tiny_backbone
from typer.testing import CliRunner
from use.survey import ONE_WORKER, rated_streets, train

import streetshift
from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.lifelong.model import DeployedLifelong
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import PACKAGE, files_under

OWN = "from streetshift.lifelong.methods.probe import Probe as METHOD\n"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A project whose `best` is `probe`, and that has also fitted `joint` and a user's method."""
    root = tmp_path_factory.mktemp("photos")
    rows = rated_streets(root, range(160), np.repeat(list("AB"), 80))
    train(project := root / "project", (rows, tiny_backbone(root / "backbone")), "probe", list("AB"))
    (project / "methods").mkdir(exist_ok=True)
    (project / "methods/mine.py").write_text(OWN)
    settings = {
        "code": str(PACKAGE),
        "own_methods": {"transfer": {}, "lifelong": {"mine": "methods/mine.py"}},
        "lifelong.methods": ["probe", "joint", "mine"],
        "lifelong.method.mine": {"penalty": "auto", "worst_city_weight": 1},
    }
    change_settings(project, settings)
    run_stages(project, "fit joint", "fit mine", study="lifelong")
    return project


@pytest.fixture
def project(fitted, tmp_path):
    with chdir(shutil.copytree(fitted.parent, tmp_path / "copy") / "project"):
        yield Path.cwd()


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def content(folder):
    """Loading may put a description's keys in another order."""
    return {
        path.relative_to(folder): read_json(path)["description"]
        if path.name == "model.json"
        else path.read_bytes()
        for path in files_under([Path(folder)])
    }


def test_the_command_writes_what_the_stage_does(project):
    run("deploy lifelong probe --out out")
    assert content("out") == content(paths.BEST_MODEL)


def test_a_reference_is_scored_with_and_taught_and_says_what_it_keeps(project, tmp_path):
    printed, images = run("deploy lifelong joint --out out"), pd.read_parquet(paths.IMAGES)
    card = " ".join(Path("out/MODEL_CARD.md").read_text().split())
    assert "every training photo" in printed and "keeps the features of all its training photos" in card
    assert f"of {(images['partition'] != 'test').sum()} photos for rehearsal" in card

    rows = pd.read_csv("manifest.csv", dtype={"image_id": str}).merge(images[["image_id", "partition"]])
    run("score manifest.csv --model out --out scores.csv --threads 1 --device cpu --precision float32")
    found = pd.read_csv("scores.csv")
    # The conformal rank again, from what the user sees: the 23rd smallest of 24 validation errors.
    misses = (found["safe"] - rows["safe"])[rows["partition"] == "val"].abs().sort_values().tolist()
    assert len(misses) == 24 and (found["safe_high"] - found["safe"]).max() == pytest.approx(
        misses[22], abs=1e-3
    )
    inside = pd.DataFrame(
        {x: rows[x].between(found[f"{x}_low"], found[f"{x}_high"]) for x in ("safe", "lively")}
    )
    for city, test in rows[rows["partition"] == "test"].groupby("city"):
        assert f"{city}: the intervals or sets hold {inside.loc[test.index].mean(axis=None):.0%}" in printed

    rated_streets(tmp_path, range(200, 240), "C").to_csv("new.csv", index=False)
    run("absorb new.csv --model out --out taught --threads 1 --force")
    assert DeployedLifelong.load(Path("taught")).learner.cities == list("ABC")


def test_a_users_method_stays_with_each_copy_and_the_card_says_that_it_runs(project):
    run("deploy lifelong mine --out out")
    DeployedLifelong.load(Path("out"), trust=True).without_city("B", ONE_WORKER).save(Path("smaller"))
    for folder in ("out", "smaller"):
        assert Path(folder, "method.py").read_text() == OWN
        assert "Using this model runs `method.py`" in Path(folder, "MODEL_CARD.md").read_text()


@pytest.mark.parametrize("partition", ["train", "test"])
def test_a_fit_of_other_prepared_data_is_refused(project, partition):
    rows = pd.read_csv("manifest.csv", dtype={"image_id": str})
    images = pd.read_parquet(paths.IMAGES)
    one = rows["image_id"] == images.loc[images["partition"] == partition, "image_id"].iloc[0]
    rows.loc[one, "safe" if partition == "train" else "image_id"] = 5 if partition == "train" else "other"
    rows.to_csv("manifest.csv", index=False)
    run_stages(project, "rate", "prepare", "gate", study="lifelong")
    with pytest.raises(UserError, match="not of the present prepared data"):
        run("deploy lifelong probe --out out")


def test_a_wrong_method_lists_the_choices_and_a_bare_fit_names_the_command(project):
    with pytest.raises(UserError, match="Choose from probe, joint, mine"):
        run("deploy lifelong ewc --out out")
    with pytest.raises(UserError, match="`streetshift deploy lifelong joint --out FOLDER`"):
        DeployedLifelong.load(paths.METHOD_MODELS / "joint")


@pytest.mark.parametrize(
    "lose", [shutil.rmtree, lambda folder: folder.rename("moved")], ids=["deleted", "moved"]
)
def test_a_loaded_model_scores_and_saves_whole_without_its_folder(project, lose):
    folder, images = project / paths.BEST_MODEL, pd.read_parquet(paths.IMAGES).head(3)
    stored, model = content(folder), streetshift.load(folder, device="cpu")
    assert {Path("ledger/model.json"), Path("backbone/model.safetensors")} < set(stored)
    lose(folder)
    assert len(model.score(images["path"].tolist())) == 3
    model.save("again")
    assert content("again") == stored
