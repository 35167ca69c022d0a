"""`dvc repro` of a tiny transfer study, killed, interrupted, doubled and damaged."""

import shutil
import signal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import Terminal, documented_commands, finished_units, outputs, set_options, stages_run
from projects import TINY_TRANSFER, change_settings, make_project, run_stages

from streetshift.errors import UserError
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import files_under

SETTINGS = TINY_TRANSFER | {"transfer.methods": ["direct"], "transfer.seeds": [1, 2]}
FIT = "transfer_fit@main-direct"
REPRODUCE = f"dvc repro {FIT}"
REMEDIES = documented_commands("faults.md")
A_FIT = r"work/transfer/\w+$"
PREDICTIONS = Path("data/predictions/transfer/primary-direct")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    root = make_project(tmp_path_factory.mktemp("unbroken"), SETTINGS)
    run_stages(root, "demo", "prepare", "gate", "fit direct")
    return root


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    root = tmp_path_factory.mktemp("gated")
    terminal = Terminal(root / "home")
    terminal.run(f"streetshift init project --study transfer {set_options(SETTINGS)}", root)
    terminal.run("dvc repro transfer_gate", root / "project")
    return root / "project"


@pytest.fixture
def project(gated, tmp_path):
    return shutil.copytree(gated, tmp_path / "project")


@pytest.fixture
def terminal(tmp_path):
    terminal = Terminal(tmp_path / "home")
    yield terminal
    assert terminal.recorded("contacts") == []


def fits(project):
    return finished_units(project / WORK / "transfer", "weights.safetensors")


def test_a_killed_or_damaged_run_goes_on_and_gives_the_same_bytes(project, terminal, unbroken):
    with terminal.paused(REPRODUCE, project, before=A_FIT, after=2):
        pass
    first_two = fits(project)
    assert len(first_two) == 2 and not (project / PREDICTIONS).exists()

    # This kill leaves a draft in a folder that the next stage depends on.
    with terminal.paused(REPRODUCE, project, before=f"{PREDICTIONS}$"):
        pass
    all_four = fits(project)
    assert len(all_four) == 4 and first_two.items() < all_four.items()
    assert list((project / PREDICTIONS.parent).glob(".partial-*/*/predictions.parquet"))
    assert ".partial" not in terminal.run("git status --short --untracked-files=all", project)
    assert ".partial" in terminal.run(f"dvc check-ignore {PREDICTIONS.parent}/.partial-*", project)

    damaged, *others = all_four
    damaged.write_bytes(damaged.read_bytes()[:-1])
    assert stages_run(terminal.run(REPRODUCE, project)) == [FIT]
    assert outputs(project) == outputs(unbroken)
    assert [path for path, version in fits(project).items() if version == all_four[path]] == others

    # DVC writes its own files in place, so a kill or a full disk can cut them short.
    lock = (project / "dvc.lock").read_text()
    (project / "dvc.lock").write_text(lock[: lock.rindex("outs:") + 3])
    (project / ".dvc/tmp/rwlock").write_text('{"wri')
    (project / PREDICTIONS / "predictions.parquet").write_bytes(b"damaged")
    assert "dvc.lock" in terminal.run(REPRODUCE, project, fails=True)
    printed = terminal.run(f"{REMEDIES['A damaged lock'].strip()} {FIT}", project)
    assert FIT not in stages_run(printed)
    assert outputs(project) == outputs(unbroken) and (project / "dvc.lock").read_text() == lock


def test_a_second_run_is_refused_and_an_edit_meanwhile_leaves_nothing_stale(project, terminal, unbroken):
    change_settings(project, {"transfer.training.updates": 6})
    with terminal.paused(REPRODUCE, project, before=A_FIT) as first:
        assert "is busy" in terminal.run(REPRODUCE, project, fails=True)
        assert terminal.run("streetshift transfer fit direct", project, fails=True) == (
            "Error: `streetshift transfer fit direct` is already running in this project. "
            "Wait for it, or stop it.\n"
        )
        change_settings(project, SETTINGS)
        first.resume()
        assert "params.yaml changed while" in first.finish(fails=True)
    assert stages_run(terminal.run(REPRODUCE, project)) == [FIT]
    assert outputs(project) == outputs(unbroken)


def test_ctrl_c_stops_the_workers_with_no_traceback_and_no_output(project, terminal):
    change_settings(project, {"compute.workers": 2})
    before = outputs(project)
    with terminal.paused(REPRODUCE, project, before=A_FIT, processes=2) as job:
        job.send(signal.SIGINT)
        assert "exited with 130" in job.finish(fails=True)
    assert outputs(project) == before


def test_a_full_disk_or_damaged_rows_stop_a_stage_with_one_line(project, terminal):
    before = outputs(project)
    printed = terminal.run("ulimit -f 8; streetshift transfer demo", project, fails=True).splitlines()[-1]
    assert printed.startswith("Error: data/demo/transfer was not written") and printed.endswith(
        "File too large"
    )
    assert outputs(project) == before

    rows = project / "data/prepared/transfer/primary.parquet"
    rows.write_bytes(rows.read_bytes().replace(b"Synthetic", b"Synthetix", 1))
    printed = terminal.run("streetshift transfer fit direct", project, fails=True)
    assert printed.startswith("Error: The prepared transfer data") and printed.count("\n") == 1


@pytest.mark.parametrize(
    ("stage", "name"),
    [
        ("best", "models/candidates/transfer/direct.parquet"),
        ("summary", f"{PREDICTIONS}/predictions.parquet"),
    ],
)
def test_a_stage_run_by_hand_refuses_predictions_with_a_flipped_bit(unbroken, tmp_path, stage, name):
    project = shutil.copytree(unbroken, tmp_path / "project")
    run_stages(project, "best")
    columns = pq.read_metadata(project / name).row_group(0).to_dict()["columns"]
    values = next(column for column in columns if column["path_in_schema"] == "value")
    content = bytearray((project / name).read_bytes())
    content[values["dictionary_page_offset"] + 200] ^= 1
    (project / name).write_bytes(content)
    with pytest.raises(UserError, match=f"^{name} is damaged"):
        run_stages(project, stage)


def test_a_damaged_file_in_dvcs_cache_is_dropped_and_made_again(project, terminal):
    whole, rows = outputs(project), project / "data/prepared/transfer/primary.parquet"
    cache = files_under([project / ".dvc/cache/files"])
    (cached,) = (path for path in cache if path.read_bytes() == rows.read_bytes())
    cached.unlink(), cached.write_bytes(b"damaged"), cached.chmod(0o444)
    rows.unlink()
    terminal.run("dvc repro transfer_prepare", project)
    assert rows.read_bytes() == b"damaged"
    terminal.run(f"{REMEDIES['A damaged cache'].strip()} transfer_prepare", project)
    assert outputs(project) == whole
