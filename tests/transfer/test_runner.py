"""Shards, resuming and diverged fits."""

import shutil
from dataclasses import replace
from pathlib import Path

import grimp
import numpy as np
import pandas as pd
import pytest
import torch
from projects import change_settings, run_stages
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import NotEstimable, UserError
from streetshift.project.guards import alone
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import PACKAGE, file_sha256, files_under
from streetshift.runtime.methods import MethodCode
from streetshift.settings.compute import Compute
from streetshift.transfer import fitting, paths
from streetshift.transfer.methods import METHODS, REGISTRY, dann, direct
from streetshift.transfer.methods.base import Run
from streetshift.transfer.results.predictions import read_run


@pytest.fixture
def fitted(monkeypatch):
    """The fits that were made, and not resumed."""
    made, fit = [], fitting._fit
    monkeypatch.setattr(fitting, "_fit", lambda *arguments: made.append(arguments[0]) or fit(*arguments))
    return made


@pytest.fixture
def command(project):
    change_settings(project, {"code": str(PACKAGE)})
    return lambda line: CliRunner().invoke(app, f"transfer {line}".split(), catch_exceptions=False).output


def outputs():
    return {path: file_sha256(path) for path in files_under([paths.PREDICTIONS, Path("models")])}


@pytest.mark.parametrize("stage", ["fit dann", "continuation direct"])
def test_shards_write_no_output_and_a_plain_run_gathers_them(command, fitted, stage):
    command("fit direct")
    before = outputs()
    fitted.clear()
    # A shard must not wait for another.
    with alone(f"transfer {stage}"):
        assert "Shard 2 of 3 is done" in command(f"{stage} --shard 2 --shards 3 --device auto --threads 1")
    first_share = len(fitted)
    for shard in (0, 1):
        command(f"{stage} --shard {shard} --shards 3")
    by_shards = list(fitted)
    assert outputs() == before and 0 < first_share < len(by_shards) / 2

    command(stage)
    gathered = outputs()
    assert fitted == by_shards and gathered != before
    shutil.rmtree(WORK)
    command(stage)
    assert outputs() == gathered and len(fitted) == 2 * len(by_shards)


def test_options_win_over_the_settings_for_one_command(command, monkeypatch):
    seen = []
    monkeypatch.setattr("streetshift.transfer.stages.fit.run", lambda _: seen.append(Compute.load()))
    command("fit dann --device cuda:1 --threads 0 --cluster head")
    command("fit dann")
    monkeypatch.setenv("STREETSHIFT_CLUSTER", "other")
    command("fit dann")
    assert [(found.device, found.workers, found.cluster) for found in seen] == [
        ("cuda:1", 0, "head"),
        ("cpu", 1, None),
        ("cpu", 1, "other"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shard 1", "go together"),
        ("--shards 2", "go together"),
        ("--shard 2 --shards 2", "runs from 0 to 1"),
        ("--device gpu", "--device takes auto, cpu, cuda or cuda:N, not 'gpu'"),
    ],
)
def test_wrong_options_are_explained(command, options, message):
    with pytest.raises(UserError, match=message):
        command(f"fit dann {options}")


def test_a_work_folder_serves_another_machine_only_if_that_computes_alike(project, fitted, monkeypatch):
    def fits_on(capabilities, precision):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
        change_settings(project, {"compute.precision": precision})
        fitted.clear()
        run_stages(project, "fit direct", "fit constant")
        return {fit.method for fit in fitted}

    assert fits_on({"amx_bf16": True}, "auto") == {"direct", "constant"}
    assert fits_on({}, "auto") == {"direct"}
    assert fits_on({}, "bfloat16") == fits_on({"amx_bf16": True}, "float32") == set()


def test_the_device_is_in_the_key_of_just_those_of_our_methods_that_import_pytorch():
    graph = grimp.build_graph("streetshift", include_external_packages=True, cache_dir=None)
    for code in map(REGISTRY.find, METHODS):
        assert fitting._imports_pytorch(code) == graph.chain_exists(*code.modules, "torch"), code.name


@pytest.mark.parametrize(
    ("source", "is_resolved"),
    [
        ("import numpy  # and not torch", False),
        ("from streetshift.transfer.methods.linear import fit_linear", False),
        ("import numpy as np, torch", True),
        ("def fit():\n    from torch.nn import Linear", True),
        ("from streetshift.transfer.methods.training import network_method", True),
    ],
)
def test_the_key_of_a_users_method_has_the_device_and_asks_pytorch_only_if_the_method_does(
    monkeypatch, source, is_resolved
):
    def key(device, precision="auto"):
        run = Run(0, None, None, device, precision)
        return fitting._as_it_runs_here(run, MethodCode("transfer", "mine", source))

    asked = []
    monkeypatch.setattr("streetshift.runtime.device.arithmetic", lambda *given: asked.append(given) or given)
    assert key("cuda") != key("cpu") != key("cpu", "bfloat16")
    assert bool(asked) == is_resolved


def test_a_stopped_stage_leaves_the_earlier_models_whole(project, monkeypatch):
    run_stages(project, "fit dann")
    before, resume = outputs(), fitting.fit_or_resume

    def stop_at_the_last(fit, *arguments):
        if fit.task == "typology" and fit.city.endswith("4"):
            raise KeyboardInterrupt
        return resume(fit, *arguments)

    monkeypatch.setattr("streetshift.transfer.fitting.fit_or_resume", stop_at_the_last)
    with pytest.raises(KeyboardInterrupt):
        run_stages(project, "fit dann")
    assert outputs() == before


def test_one_diverged_seed_is_named_left_out_of_the_mean_and_not_fitted_again(
    project, fitted, monkeypatch, capsys
):
    fit_dann = dann.METHOD.fit

    def fit(data, options, run):
        if run.seed == 2:
            raise NotEstimable("diverged: planted")
        return fit_dann(data, options, run)

    monkeypatch.setattr(dann, "METHOD", replace(dann.METHOD, fit=fit))
    methods = {"transfer.methods": ["constant", "dann"], "transfer.partition.further": []}
    change_settings(project, methods | {"transfer.seeds": [1, 2]})
    run_stages(project, "fit dann")
    fitted.clear()
    capsys.readouterr()
    run_stages(project, "fit dann", "fit constant", "best", "summary")

    said = capsys.readouterr()
    assert said.err.count("seed 2): diverged: planted") == 4 and "4 diverged" in said.out
    assert {fit.method for fit in fitted} == {"constant"}
    per_seed, per_city = (
        pd.read_csv(paths.TABLES / f"{name}.csv").query("method == 'dann'")
        for name in ("per_seed", "per_city")
    )
    assert set(per_seed["seed"]) == set(per_city["seeds"]) == {1}
    assert sorted(per_city["value"].dropna()) == sorted(per_seed["value"].dropna())


def test_predictions_that_are_not_finite_count_as_divergence(project, monkeypatch):
    def overflow(weights, inputs):
        outputs = predict(weights, inputs)
        outputs[0] = np.nan
        return outputs

    predict = direct.METHOD.predict
    monkeypatch.setattr(direct, "METHOD", replace(direct.METHOD, predict=overflow))
    run_stages(project, "fit direct")
    records, predictions = read_run("primary-direct")
    assert [record["status"] for record in records] == ["diverged: some predictions are not finite"] * 2
    assert predictions.empty and not files_under([paths.FITS])
