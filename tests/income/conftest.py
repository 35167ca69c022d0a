import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from income.support import SMALL, make_project, run

from streetshift.income.data.dataset import Joined
from streetshift.settings.income import IncomeSettings


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """A small demo, as far as its gate. Tests that write work on a copy: `project`."""
    with chdir(make_project(tmp_path_factory.mktemp("income"), SMALL)):
        run("demo", "join", "prepare")
        return Path.cwd()


@pytest.fixture
def project(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def settings(prepared):
    return IncomeSettings.load(prepared / "params.yaml")


@pytest.fixture
def joined(prepared):
    with chdir(prepared):
        return Joined.load()
