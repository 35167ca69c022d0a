"""A user's own method, as docs/own-methods.md writes it: its contract, its stages and its saved model."""

import json
import re
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import (
    TINY_LIFELONG,
    TINY_TRANSFER,
    add_own_methods,
    change_settings,
    make_project,
    run_stages,
    tiny_backbone,
)
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import load_learner
from streetshift.project.fingerprints import FINGERPRINTS, is_current, write_fingerprints
from streetshift.project.params import check_option_names
from streetshift.runtime.store import load_model, save_model
from streetshift.settings.base import read_params
from streetshift.settings.whole import check_params
from streetshift.transfer import paths
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import METHODS
from streetshift.transfer.results.predictions import read_run

LISTED = {
    "transfer.methods": ["mmd", "neighbours"],
    "transfer.further_methods": ["mmd"],
    "lifelong.methods": ["replay"],
}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return tiny_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def project(tmp_path, backbone):
    make_project(tmp_path, TINY_TRANSFER | TINY_LIFELONG | LISTED | {"lifelong.backbone.name": str(backbone)})
    add_own_methods(tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def edit(name, old, new):
    file = Path(f"methods/{name}.py")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def broken_rules(study, name):
    result = CliRunner().invoke(app, ["check-method", study, name])
    failed = re.findall(r"^FAILED +(.*)", result.stdout, re.MULTILINE)
    assert len(failed) + result.stdout.count("passed ") == 6, result.exception
    assert bool(failed) == bool(result.exit_code)
    return failed


@pytest.mark.parametrize(
    ("study", "name"),
    [*(("transfer", name) for name in (*METHODS, "mmd", "neighbours")), ("lifelong", "replay")],
)
def test_our_methods_and_the_examples_keep_the_contract(project, study, name):
    assert broken_rules(study, name) == []


@pytest.mark.parametrize(
    ("study", "name", "old", "new", "rule"),
    [
        ("transfer", "neighbours", "labels[:, None]", "labels", "For a regression"),
        ("transfer", "neighbours", ".mean(axis=1)", ".sum(axis=1)", "For a classification"),
        (
            "transfer",
            "neighbours",
            '"outputs": outputs',
            '"outputs": np.random.permutation(outputs)',
            "The same rows",
        ),
        (
            "transfer",
            "neighbours",
            "query(inputs.features",
            "query(inputs.features - inputs.features.mean(0)",
            "A row's",
        ),
        (
            "transfer",
            "neighbours",
            "    labels = ",
            "    data.train.features[:] *= 2\n    labels = ",
            "It leaves",
        ),
        ("transfer", "neighbours", 'weights["outputs"]', "LAST[0]", "Its weights"),
        ("lifelong", "replay", "self.rehearsal_size", "99", "After a city's turn"),
        ("lifelong", "replay", "self.rehearsal", "self.hoard", "After a city's turn"),
        ("lifelong", "replay", "self.rehearsal", "self.hoard", "All that it learns"),
    ],
)
def test_a_planted_fault_breaks_its_rule(project, study, name, old, new, rule):
    if "hoard" in new:
        edit(name, "self.rehearsal_size", "99")
        edit(name, "    keeps_photos = True", "    hoard = Examples.none(2)")
    if "LAST" in new:
        edit(name, "    return Fitted(", "    LAST[:] = [outputs]\n    return Fitted(")
        edit(name, "METHOD =", "LAST = []\nMETHOD =")
    edit(name, old, new)
    assert any(line.startswith(rule) for line in broken_rules(study, name))


def test_an_edit_changes_only_that_methods_fingerprints(project):
    write_fingerprints()
    for name, changed in {
        "neighbours": {"transfer_fit-neighbours", "transfer_continuation-neighbours"},
        "mmd": {"transfer_fit-mmd", "transfer_continuation-mmd", "transfer_spatial"},
        "replay": {"lifelong_fit-replay"},
    }.items():
        before = {path.name: path.read_text() for path in FINGERPRINTS.iterdir()}
        edit(name, "METHOD =", "METHOD  =")
        assert not any(is_current(FINGERPRINTS / stage) for stage in changed)
        write_fingerprints()
        assert {
            path.name for path in FINGERPRINTS.iterdir() if path.read_text() != before[path.name]
        } == changed
    # What a method imports from streetshift is part of it.
    assert "lifelong/methods/finetune.py" in (FINGERPRINTS / "lifelong_fit-replay").read_text()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"mmd": "mmd.py"}, "must be a .py file in methods/"),
        ({"mmd": "methods/../mmd.py"}, "must be a .py file in methods/"),
        ({"mmd": "methods/absent.py"}, "own_methods.transfer.mmd cannot be read"),
        ({"mmd": "methods/broken.py"}, r"cannot be read: .*broken.py, line 1"),
        ({"mmd": "methods/mmd.py", "dann": "methods/mmd.py"}, "dann is a name of streetshift's own"),
        ({"best": "methods/mmd.py"}, "best names other results"),
        ({}, "there is no transfer method mmd"),
    ],
)
def test_a_method_that_cannot_be_found_is_named(project, files, message):
    Path("methods/broken.py").write_text("def fit(:")
    change_settings(project, {"own_methods.transfer": files})
    with pytest.raises(UserError, match=message):
        check_params(read_params())
        write_fingerprints()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("lifelong.method.hvps_ll.floor_share", "Did you mean lifelong.method.hvsp_ll?"),
        ("lifelong.method.hvsp_ll.flor_share", "Did you mean lifelong.method.hvsp_ll.floor_share?"),
        ("transfer.options.unlisted.rate", "must be named in own_methods.transfer"),
    ],
)
def test_a_misspelt_method_or_option_is_named_before_any_fit(project, key, message):
    check_option_names(read_params())
    change_settings(project, {key: 1})
    with pytest.raises(UserError, match=re.escape(message)):
        check_option_names(read_params())


def test_a_transfer_method_is_fitted_by_workers_scored_and_deployed(project):
    change_settings(project, {"compute.workers": 2})
    run_stages(project, "demo", "prepare", "gate", "fit mmd", "fit neighbours", "best", "summary")
    assert set(json.loads(paths.HEADLINE.read_text())["green_view"]) == {"mmd", "neighbours", "best"}

    rows = pd.read_parquet(paths.rows_path("primary"))
    model = TransferModel.load(Path("models/transfer/green_view/best"), trust=True)
    train = rows[rows["partition"] == "source_train"].dropna(subset="green_view")
    new = rows[rows["partition"] == "target_test"].head(1)
    distances = np.linalg.norm(
        model.encoding.inputs(train).features - model.encoding.inputs(new).features, axis=1
    )
    expected = train["green_view"].to_numpy()[distances.argsort()[:10]].mean()
    assert model.outputs(new)[0, 0] == pytest.approx(expected, rel=1e-5)

    # A finished fit is not taken for that of the edited file.
    edit("neighbours", "np.array([options.count])", "np.array([1])")
    with pytest.raises(UserError, match="other code than the project's neighbours"):
        run_stages(project, "best")
    run_stages(project, "fit neighbours", "best")
    nearest = TransferModel.load(Path("models/transfer/green_view/best"), trust=True).outputs(new)[0, 0]
    assert nearest == pytest.approx(train["green_view"].iloc[distances.argmin()], rel=1e-5)


TYPED = """\
from __future__ import annotations
from dataclasses import dataclass
from enum import Enum
import numpy as np
from streetshift.settings.base import Section
from streetshift.transfer.methods.base import Access, Fitted, Method

class Options(Section):
    end: End

class End(Enum):
    LOW = "low"
    HIGH = "high"

def fit(data, options, run):
    @dataclass
    class Guess:
        value: float

    return Fitted({"value": np.array([Guess(0.75 if options.end is End.HIGH else 0.25).value])})

def predict(weights, inputs):
    return np.tile(weights["value"], (len(inputs.features), 1))

METHOD = Method(Access.SOURCE, fit, predict, Options)
"""


def test_a_class_of_the_users_file_is_the_same_class_in_a_worker(project):
    Path("methods/neighbours.py").write_text(TYPED)
    task = read_params()["transfer"]["tasks"]["green_view"]
    changes = {"transfer.options.neighbours": {"end": "high"}, "transfer.tasks": {"green_view": task}}
    change_settings(project, changes | {"compute.workers": 2, "transfer.seeds": [1, 2]})
    run_stages(project, "demo", "prepare", "gate", "fit neighbours")
    assert set(read_run("primary-neighbours")[1]["value"]) == {0.75}


def test_a_saved_model_runs_its_own_code_only_on_request(project, tmp_path_factory):
    edit("replay", "METHOD =", "open('ran', 'w').close()\nMETHOD =")
    change_settings(project, {"lifelong.seeds": 2, "compute.workers": 2})
    run_stages(
        project, "demo", "rate", "prepare", "gate", "embed", "fit replay", "score", "select", study="lifelong"
    )
    model = project / "models/lifelong/best"
    for name in [name for name in sys.modules if name.startswith("own_method_")]:
        del sys.modules[name]
    with chdir(tmp_path_factory.mktemp("elsewhere")):
        with pytest.raises(UserError, match="--trust-code"):
            load_learner(model)
        assert not Path("ran").exists()
        assert len(load_learner(model, trust=True).rehearsal) and Path("ran").exists()

        (model / "method.py").write_text("open('other', 'w').close()")
        with pytest.raises(UserError, match="is missing or has changed"):
            load_learner(model, trust=True)
        description, arrays = load_model(model, "lifelong")
        del description["method_sha256"]
        # A name that is a module beside our methods, or the project's own, selects nothing either.
        for name in ("base", "replay"):
            save_model(Path("renamed"), "lifelong", description | {"method": name}, arrays)
            with pytest.raises(UserError, match=f"there is no method {name}"):
                load_learner(Path("renamed"), trust=True)
        assert not Path("other").exists()
