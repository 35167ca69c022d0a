"""The experiments of docs/sharing.md, on a tiny transfer project."""

import re
import shutil
from contextlib import chdir

import pytest
from commands import Terminal, documented_commands, set_options, stages_run
from every_stage import reproduce_in_process
from projects import TINY_TRANSFER

from streetshift.project.fingerprints import is_same_code
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import PACKAGE

DOCUMENTED = documented_commands("sharing.md")


def compared(printed):
    """The two sides of DANN's error, in the last table that has it."""
    return [float(side) for side in re.findall(r"green_view\.dann\.mae\.mean +(\S+) +(\S+)", printed)[-1]]


def test_experiments_run_queue_and_compare(tmp_path):
    terminal, study = Terminal(tmp_path / "home"), tmp_path / "my-study"
    options = set_options(TINY_TRANSFER | {"transfer.methods": ["constant", "dann"]})
    terminal.run(f"streetshift init my-study --study transfer {options}", tmp_path)
    with chdir(study):
        reproduce_in_process()
    terminal.run("git add --all && git commit --message results", study)

    def error():
        return read_json(study / "metrics/transfer.json")["green_view"]["dann"]["mae"]["mean"]

    committed = error()
    printed = terminal.run(DOCUMENTED["Run an experiment"], study)
    strong = error()
    # The deployed model stores every method's options, for `calibrate`.
    refitted = ["transfer_fit@main-dann", "transfer_best@main"]
    assert stages_run(printed) == ["check_settings", *refitted, "transfer_summary", "report"]
    assert compared(printed) == pytest.approx([committed, strong], abs=1e-5)
    assert "green_view.constant" not in printed
    plots = (study / "dvc_plots/index.html").read_text()
    assert all(f'"rev": "{revision}"' in plots for revision in ("HEAD", "workspace"))

    printed = terminal.run(DOCUMENTED["Queue experiments"], study)
    weak = error()
    assert "coefficient: 0.1, discriminator" in (study / "params.yaml").read_text()
    assert compared(printed) == pytest.approx([weak, strong], abs=1e-5)
    assert len({committed, strong, weak}) == 3
    assert "up to date" in terminal.run("dvc status", study)
    assert any("queue-worker" in process for process in terminal.recorded("processes"))
    assert terminal.recorded("contacts") == []


def test_an_experiment_queued_in_the_checkout_runs_beside_a_copy_of_the_source(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "src/streetshift")
    assert is_same_code(copy)
    (copy / "errors.py").write_text("# other code")
    assert not is_same_code(copy)
