import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def originals(tmp_path):
    """A folder for the user's own files, outside the project."""
    (tmp_path / "originals").mkdir()
    return tmp_path / "originals"
