"""Models and projects that an earlier version stored still open. stored/version-1/make.py made them."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import change_settings, run_stages
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS, Section, read_params
from streetshift.settings.compute import Compute
from streetshift.settings.whole import SECTIONS
from streetshift.use.predict import predict
from streetshift.use.score import score

STORED = Path(__file__).parent / "stored/version-1"
ONE_WORKER = Compute(device="cpu", precision="float32", workers=1)


def settings_in(params):
    def keys(section):
        return {
            name: keys(value) if isinstance(value, Section) else None
            for name, value in section
            if name in section.model_fields_set
        }

    return [keys(section.from_params(params)) for section in SECTIONS]


@pytest.mark.parametrize("method", ["direct", "ensemble"])
def test_a_transfer_model_predicts_as_it_did(method):
    before, found = pd.read_csv(STORED / f"{method}.csv"), predict(STORED / "streets.csv", STORED / method)
    for column in before.filter(regex="^(image_id|kind|applicable)"):
        assert found[column].tolist() == before[column].tolist()
    for column in before.filter(like="shade"):
        # That version let a share leave its range.
        np.testing.assert_allclose(found[column].clip(0, 1), before[column].clip(0, 1), atol=1e-5)


@pytest.mark.parametrize("method", ["analytic", "hvsp_ll"])
def test_a_lifelong_model_scores_as_it_did(method):
    before, found = (
        pd.read_csv(STORED / f"{method}.csv"),
        score(STORED / "photos", STORED / method, ONE_WORKER),
    )
    columns = before.filter(regex="^(safe|lively)").columns
    # Features are rounded to 16 bits, and another processor may round some the other way.
    np.testing.assert_allclose(found.scores[columns], before[columns], atol=0.02)
    assert found.scores["image_id"].tolist() == before["image_id"].tolist()


@pytest.mark.parametrize(
    ("study", "stages"),
    [
        ("transfer", ["prepare", "gate", "fit direct", "best"]),
        ("lifelong", ["rate", "prepare", "gate", "embed", "fit analytic", "score", "select"]),
    ],
)
def test_an_upgraded_project_passes_check_has_the_new_suites_and_runs(study, stages, tmp_path, monkeypatch):
    with zipfile.ZipFile(STORED / f"{study}-project.zip") as archive:
        archive.extractall(project := tmp_path / "project")
    shutil.copytree(STORED / "analytic/backbone", tmp_path / "backbone")
    monkeypatch.chdir(project)
    data = {path: path.read_bytes() for path in Path("data").rglob("*") if path.is_file()}
    for command in ("upgrade", "check"):
        assert CliRunner().invoke(app, [command], catch_exceptions=False).exit_code == 0
    assert {path: path.read_bytes() for path in data} == data
    for path in [TEMPLATE / "dvc.yaml", *(TEMPLATE / "expectations").iterdir()]:
        assert path.relative_to(TEMPLATE).read_text() == path.read_text()
    assert ".streetshift-written/" in Path(".gitignore").read_text().splitlines()
    assert settings_in(read_params()) == settings_in(read_params(TEMPLATE / PARAMS))
    change_settings(project, {"lifelong.methods": ["analytic"]})
    run_stages(project, *stages, study=study)
    assert list(Path("models", study).rglob("best/model.json"))
