"""Projects made and run as a user would, with the real command, git and DVC."""

import hashlib
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from every_stage import reproduce_in_process
from projects import change_settings

from streetshift.cli import main
from streetshift.project.fingerprints import FINGERPRINTS, INSTALLED
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.hashing import file_sha256
from streetshift.settings.base import read_params
from streetshift.settings.transfer import TransferSettings


def write_table(path, cities, seed=0):
    generator = np.random.default_rng(seed)
    city = np.repeat(cities, 250)
    table = pd.DataFrame({"Photo": [f"{name}-{n}" for n, name in enumerate(city)], "City": city})
    table["Latitude"] = table["City"].map(len) + generator.uniform(0, 0.01, len(city))
    table["lng"] = generator.uniform(0, 0.05, len(city))
    table = table.assign(
        cars=generator.poisson(3, len(city)), sky=generator.random(len(city)), year=2020, note=1
    )
    table["green view"] = table["sky"] + generator.normal(0, 0.2, len(city))
    table["use"] = np.where(table["cars"] + generator.normal(size=len(city)) > 3, "shops", "homes")
    table.to_csv(path, index=False, sep=";", decimal=",")
    return path


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def streetshift(monkeypatch, capsys):
    """Runs the command; returns what it printed, or its error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streetshift", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or capsys.readouterr().out

    return run


OWN_DATA = (
    *("--study", "transfer", "--target", "green view", "--target", "use", "--exclude", "note"),
    *("--columns", "image_id=photo"),
)


@pytest.fixture
def project(streetshift, tmp_path, monkeypatch):
    table = write_table(tmp_path / "streets.csv", ["Oslo", "Quito", "Harare"])
    small = ["transfer.methods=[constant, dann]", "transfer.training.updates=40", "compute.workers=1"]
    printed = streetshift("init", "project", "--data", table, *OWN_DATA, *(f"--set={s}" for s in small))
    assert "Features (2): cars, sky\nCounts (1): cars\nContext (2): lat, sky" in printed
    monkeypatch.chdir("project")
    return tmp_path / "project"


def shell(command):
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def reproduce(options=""):
    """The stages that ran."""
    lines = shell(f"dvc repro {options}").splitlines()
    return [line.split("'")[1] for line in lines if line.startswith("Running stage")]


def test_a_project_from_first_run_to_export(project, streetshift, tmp_path):
    (tmp_path / "streets.csv").unlink()
    reproduce_in_process()
    metrics = json.loads(Path("metrics/transfer.json").read_text())
    assert metrics["green_view"]["dann"]["mae"]["mean"] < metrics["green_view"]["constant"]["mae"]["mean"]
    assert Path("metrics/lifelong.json").read_text() == Path("metrics/income.json").read_text() == "{}\n"
    assert reproduce() == []
    shell("git add --all"), shell("git commit --message results")
    assert not any(path.endswith((".parquet", ".safetensors")) for path in shell("git ls-files").split())
    assert str(tmp_path) not in shell("git show")

    change_settings(project, {"transfer.options.dann.coefficient": 50})
    assert "out of date" in streetshift("export")
    rerun = ["check_settings", "transfer_fit@main-dann", "transfer_best@main", "transfer_summary", "report"]
    assert reproduce() == rerun
    changed = json.loads(shell("dvc metrics diff --json"))["metrics/transfer.json"]
    assert {key.split(".")[1] for key in changed} == {"dann"}
    assert json.loads(shell("dvc plots show --json"))["data"]["metrics/transfer/methods.csv"]

    streetshift("export", "--data")
    assert "already exists" in streetshift("export")
    check_archive(streetshift, Path("results.zip"))

    (FINGERPRINTS / "transfer_fit-dann").write_text("other code")
    assert list(json.loads(shell("dvc status --json"))) == ["fingerprint_code", "transfer_fit@main-dann"]


def check_archive(streetshift, path):
    assert "match the manifest" in streetshift("verify", path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    listed = {f["path"]: (f["bytes"], f["sha256"]) for f in json.loads(members["MANIFEST.json"])["files"]}
    actual = {name: (len(content), hashlib.sha256(content).hexdigest()) for name, content in members.items()}
    assert listed == {name: entry for name, entry in actual.items() if name != "MANIFEST.json"}
    assert {"INDEX.csv", "SOURCES.md", "metrics/transfer.json", "models/transfer/use/best/model.json"} <= set(
        listed
    )

    tampered = members | {"params.yaml": members["params.yaml"].swapcase(), "extra.txt": b""}
    del tampered["dvc.lock"]
    with zipfile.ZipFile("tampered.zip", "w") as archive:
        for name, content in tampered.items():
            archive.writestr(name, content)
    message = streetshift("verify", "tampered.zip")
    assert all(
        p in message for p in ("dvc.lock is missing", "extra.txt is not in", "params.yaml has changed")
    )
    assert "not a streetshift archive" in streetshift("verify", "params.yaml")


def test_init_copies_the_one_pipeline_and_the_data_and_turns_analytics_off(project, tmp_path):
    for name in ("dvc.yaml", ".dvcignore", ".gitignore"):
        assert (project / name).read_bytes() == (TEMPLATE / name).read_bytes()
    assert file_sha256(project / "data/raw/transfer/streets.csv") == file_sha256(tmp_path / "streets.csv")
    assert all(f"{key} = False" in Path(".dvc/config").read_text() for key in ("analytics", "check_update"))
    assert shell("git status --short") == ""
    assert "# fits at a time" in Path("params.yaml").read_text()


def test_ingest_adds_and_refreshes_and_a_refusal_loses_nothing(project, streetshift, tmp_path):
    def snapshot():
        return {path.name: file_sha256(path) for path in Path("data/raw/transfer").iterdir()}

    more = write_table(tmp_path / "more.csv", ["Nairobi"])
    assert "Images: 250 added, 0 updated, 750 kept." in streetshift("ingest", more)
    more.write_text(more.read_text().replace("shops", "homes", 1))
    assert "Images: 0 added, 250 updated, 750 kept." in streetshift("ingest", more)
    expected = {name: file_sha256(tmp_path / name) for name in ("streets.csv", "more.csv")}
    assert snapshot() == expected
    pd.read_csv(write_table(more, ["Lagos"]), sep=";").drop(columns="sky").to_csv(more, index=False)
    assert "'sky'" in streetshift("ingest", more)
    assert snapshot() == expected
    assert "nfiles: 2" in Path("data/raw/transfer.dvc").read_text()
    assert "250 removed" in streetshift("ingest", tmp_path / "streets.csv", "--replace")
    assert list(snapshot()) == ["streets.csv"]


def test_link_leaves_the_data_in_place(streetshift, tmp_path):
    streetshift(
        "init",
        "linked",
        "--data",
        write_table(tmp_path / "t.csv", ["Oslo", "Quito"]),
        *OWN_DATA,
        "--link",
        "--set",
        "transfer.tasks.green_view.kind=classification",
    )
    assert read_params(Path("linked/params.yaml"))["transfer"]["source"]["path"] == "../t.csv"
    assert not Path("linked/data/raw").exists()
    assert TransferSettings.load(Path("linked/params.yaml")).tasks["green_view"].kind == "classification"


def test_a_stage_refuses_other_code_until_upgrade_which_keeps_the_users_edits(project, streetshift):
    INSTALLED.write_text("other code")
    assert "streetshift upgrade" in streetshift("transfer", "prepare")
    Path("dvc.yaml").write_text("stages: {}  # mine")
    Path("params.yaml").write_text(
        Path("params.yaml").read_text().replace("    select_every: 100", "    retired: 100")
    )
    change_settings(project, {"transfer.options.dann": None})
    changes = streetshift("upgrade")
    assert "Added the setting transfer.options.dann.coefficient" in changes
    assert "Added the setting transfer.training.select_every" in changes
    assert "Removed transfer.training.retired, which is not a setting; it was 100" in changes
    assert streetshift("check") == ""
    assert Path("dvc.yaml.old-1").read_text().endswith("# mine")
    assert list(TransferSettings.load().tasks) == ["green_view", "use"]
    assert "up to date" in streetshift("upgrade")


def test_init_never_overwrites(streetshift):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    assert "already exists" in streetshift("init", "mine")
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("transfer.training.updatse=5", "transfer.training.updatse is not a setting"),
        ("transfer.training.updates=many", "transfer.training.updates: Input should be a valid integer"),
        (
            "transfer.partition.held_out_share=1.5",
            "transfer.partition.held_out_share: Input should be less than 1",
        ),
        ("transfer.seeds=[1, 1]", "transfer.seeds: 1 is listed twice"),
        ("transfer.methods=[dan]", "methods names dan"),
        ("transfer.continuation.parents=[linear]", "continuation.parents names linear"),
        ("transfr.seeds=[1]", "transfr is not a setting. Did you mean transfer?"),
        ("transfer.seeds", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it_and_leaves_no_project(streetshift, assignment, message):
    error = streetshift("init", "project", "--set", assignment)
    assert message in error and "\n" not in error
    assert not Path("project").exists()


def test_the_paper_preset_has_the_protocols_numbers_and_set_wins(streetshift):
    streetshift("init", "paper", "--preset", "paper", "--set", "transfer.training.learning_rate=5e-4")
    settings = TransferSettings.load(Path("paper/params.yaml"))
    assert (settings.seeds, settings.training.updates, settings.training.learning_rate) == (
        (42, 123, 456),
        1000,
        0.0005,
    )
    assert len(settings.partition.active()) == len(settings.sensitivities.run) == 5


def test_real_shares_that_give_green_view_away_are_stopped(streetshift, shared_data):
    data = shared_data / "descriptors/leaky-shares.csv"
    streetshift("init", "leaky", "--study", "transfer", "--data", data, "--target", "green_view")
    stopped = subprocess.run(["dvc", "repro"], cwd="leaky", capture_output=True, text=True, check=False)
    assert stopped.returncode != 0 and "target_is_not_given_away" in stopped.stderr
    assert not Path("leaky/models/fits").exists()
