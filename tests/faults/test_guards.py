"""What may and may not happen while a stage runs."""

import shutil
from pathlib import Path

import pytest
from projects import change_settings, make_project

from streetshift.errors import UserError
from streetshift.project.fingerprints import FINGERPRINTS, write_fingerprints
from streetshift.project.guards import alone, clean_up, guard_stage
from streetshift.project.snapshots import ingest_data
from streetshift.runtime.files import WORK, atomic, write_json
from streetshift.settings.base import PARAMS

SOURCE = Path("data/raw/transfer")
PREDICTIONS = Path("data/predictions/transfer")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path, {"transfer.source.path": SOURCE.as_posix()}))
    for path in (
        SOURCE / "a.csv",
        PREDICTIONS / "old/fits.json",
        Path("models/fits/transfer/dann/model.json"),
    ):
        write_json(path, 1)


@pytest.mark.parametrize(
    ("command", "change", "named"),
    [
        ("prepare", lambda: (SOURCE / "a.csv").write_text("longer"), "a.csv"),
        ("prepare", lambda: (SOURCE / "b.csv").touch(), "b.csv"),
        ("prepare", lambda: (SOURCE / "a.csv").unlink(), "a.csv"),
        ("fit dann", lambda: change_settings(Path(), {"transfer.seeds": [7]}), "params.yaml"),
        (
            "continuation dann",
            lambda: write_json(Path("models/fits/transfer/dann/model.json"), 22),
            "model.json",
        ),
    ],
)
def test_a_stage_fails_if_what_it_depends_on_changes(command, change, named):
    stage, *arguments = command.split()
    with pytest.raises(UserError, match=f"{named} changed while"), guard_stage("transfer", stage, arguments):
        change()


def test_comments_other_files_and_the_stages_own_pruning_are_no_change():
    with guard_stage("transfer", "summary", []):
        PARAMS.write_text(f"# A note.\n{PARAMS.read_text()}")
        (SOURCE / "a.csv").write_text("longer")
        (PREDICTIONS / ".DS_Store").touch()
        shutil.rmtree(PREDICTIONS / "old")


def test_other_methods_run_side_by_side_and_keep_their_drafts():
    with guard_stage("transfer", "fit", ["dann"]), atomic(PREDICTIONS / "primary-dann") as draft:
        draft.write_text("whole")
        with guard_stage("transfer", "fit", ["direct"]):
            pass
        with pytest.raises(UserError, match="already running"), guard_stage("transfer", "fit", ["dann"]):
            pass
    assert (PREDICTIONS / "primary-dann").read_text() == "whole"


def test_a_second_ingest_is_refused():
    with alone("ingest"), pytest.raises(UserError, match="`streetshift ingest` is already running"):
        ingest_data(SOURCE / "a.csv", None)


def test_dvc_cannot_run_a_stage_under_the_fingerprint_of_other_code(monkeypatch):
    monkeypatch.setenv("DVC_STAGE", "transfer_demo@main")
    write_fingerprints()
    refused = pytest.raises(UserError, match="code changed after its fingerprint")
    with refused, guard_stage("transfer", "demo", []):
        (FINGERPRINTS / "transfer_demo").write_text("0123  errors.py\n")
    with refused, guard_stage("transfer", "demo", []):
        pytest.fail("The stage began.")


def test_a_source_may_not_hold_a_link_to_a_folder():
    (SOURCE / "more").symlink_to(PREDICTIONS.resolve())
    with pytest.raises(UserError, match="more is a link to a folder"), guard_stage("transfer", "prepare", []):
        pass


def test_cleaning_waits_for_stages_and_deletes_only_what_can_be_made_again(monkeypatch):
    monkeypatch.setenv("STREETSHIFT_CACHE", "scratch")
    fit, tokens = WORK / "transfer/0a/model.json", Path("scratch/tokens/0b/photos.safetensors")
    kept = [SOURCE / "a.csv", Path("scratch/thesis/notes.json"), WORK / "lifelong-timings/ewc.csv"]
    for path in (fit, tokens, *kept):
        write_json(path, 1)
    with (
        guard_stage("transfer", "fit", ["dann"]),
        pytest.raises(UserError, match="Another command is running"),
    ):
        clean_up(with_cache=False)
    assert clean_up(with_cache=False) == {WORK: 2} and tokens.exists() and not fit.exists()
    assert clean_up(with_cache=True) == {WORK: 0, Path("scratch"): 2} and not tokens.exists()
    assert all(path.exists() for path in kept)
