import shutil

import pytest
from projects import TINY_TRANSFER, make_project, run_stages


@pytest.fixture(scope="session")
def prepared_once(tmp_path_factory):
    further = {"transfer.partition.further": ["buffer_200", "opposite_side"]}
    root = make_project(tmp_path_factory.mktemp("prepared"), TINY_TRANSFER | further)
    run_stages(root, "demo", "prepare", "gate")
    return root


@pytest.fixture
def project(prepared_once, tmp_path, monkeypatch):
    """The working directory: a fresh copy of a generated project that has passed its gate."""
    root = shutil.copytree(prepared_once, tmp_path / "project")
    monkeypatch.chdir(root)
    return root
