"""Jobs and stages on a real cluster. Jobs are local functions, which reach a worker by value."""

import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import dask
import pandas as pd
import pytest
import torch
from projects import TINY_TRANSFER, change_settings, make_project, run_stages, tiny_backbone
from runtime.dask_cluster import Cluster, stop, wait_until, without_streetshift
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.runtime import cluster as on_workers
from streetshift.runtime import jobs
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import PACKAGE, file_sha256, files_under
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.compute import Compute, overriding


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    """With two workers, whatever the last test did to them."""
    shared_cluster.add_workers(2 - len(shared_cluster.workers))
    return shared_cluster


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "here"


def at(address, precision="float32"):
    return Compute(device="cpu", precision=precision, workers=1, cluster=address)


def outputs():
    paths = files_under(map(Path, ["data/predictions", "data/tokens", "models"]))
    return {path: file_sha256(path) for path in paths}


def forget_results():
    for folder in ("data/predictions", "data/tokens", "models", WORK, os.environ["STREETSHIFT_CACHE"]):
        shutil.rmtree(folder, ignore_errors=True)


def forbid_local_jobs(patch):
    patch.delattr(jobs, "_here")
    patch.delattr(jobs, "_in_processes")


def test_jobs_run_in_our_folder_with_our_cache_and_start_no_others(cluster, here):
    compute = at(cluster.address)

    def surroundings(number):
        inner = run_jobs(lambda _: os.getpid(), range(2), "", compute)
        return number, Path.cwd(), os.environ["STREETSHIFT_CACHE"], {os.getpid(), *inner}

    numbers, folders, caches, processes = zip(*run_jobs(surroundings, range(8), "", compute), strict=True)
    assert numbers == tuple(range(8))
    assert (set(folders), set(caches)) == ({here}, {os.environ["STREETSHIFT_CACHE"]})
    assert set(map(frozenset, processes)) == {frozenset([worker.pid]) for worker in cluster.workers}
    assert cluster.listens_on() == {"127.0.0.1"}


def test_jobs_are_drawn_as_workers_fall_free(cluster, here):
    ahead = []

    def lazy():
        for number in range(10):
            ahead.append(number - len(list(here.iterdir())))
            yield Path(str(number))

    run_jobs(Path.touch, lazy(), "", at(cluster.address), total=10)
    assert len(ahead) == 10 and max(ahead) == 1


def test_a_worker_with_two_threads_runs_one_job_at_a_time_on_one(cluster, monkeypatch):
    def draw(seed):
        torch.manual_seed(seed)
        time.sleep(0.05)
        return torch.rand(1).item(), torch.get_num_threads()

    expected = run_jobs(draw, range(12), "", 1)
    # As when two commands share the cluster, every thread is sent a job.
    monkeypatch.setattr("distributed.Client.nthreads", lambda _: range(4))
    assert run_jobs(draw, range(12), "", at(cluster.address)) == expected
    assert {threads for _, threads in expected} == {1}


def test_a_workers_refusal_stays_one_line(cluster):
    def refuse(_):
        raise UserError("No such city.")

    with pytest.raises(UserError) as refusal:
        run_jobs(refuse, range(2), "", at(cluster.address))
    assert str(refusal.value) == "No such city."


@pytest.mark.parametrize(
    ("hidden", "message"), [("here", "the folder .*here"), ("cache", "the cache .*cache")]
)
def test_workers_must_see_our_folders_and_not_merely_ones_of_the_same_name(cluster, here, hidden, message):
    (here / "params.yaml").touch()

    def after_swapping_the_folder():
        folder = here / WORK if hidden == "here" else here.with_name("cache")
        folder.rename(folder.with_name("ours"))
        folder.mkdir()
        yield 1

    with pytest.raises(UserError, match=f"does not see {message}"):
        run_jobs(abs, after_swapping_the_folder(), "", at(cluster.address), total=1)


def test_workers_must_have_our_libraries_and_our_meaning_of_auto(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(on_workers._VERSIONS, "numpy", "1.0")
        with pytest.raises(UserError, match=r"has numpy \S+, and this machine 1.0"):
            run_jobs(abs, [1], "", at(cluster.address))

    assert run_jobs(abs, [-1], "", at(cluster.address, "auto")) == [1]
    has_bfloat16 = on_workers._meaning_of_auto("cpu", "auto").startswith("bfloat16")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": not has_bfloat16})
    with pytest.raises(UserError, match=r"would compute in \w+ on cpu, and this machine in"):
        run_jobs(abs, [1], "", at(cluster.address, "auto"))


@pytest.mark.parametrize("code", ["absent", "edited"])
def test_a_worker_with_other_code_is_refused(cluster, tmp_path, code):
    if code == "absent":
        variables = without_streetshift(tmp_path / "code")
    else:
        copy = shutil.copytree(PACKAGE, tmp_path / "code/streetshift")
        (copy / "transfer/methods/dann.py").write_text("")
        variables = {"PYTHONPATH": str(tmp_path / "code")}
    (stranger,) = cluster.add_workers(1, variables)
    try:
        with pytest.raises(UserError, match="does not have this streetshift's code"):
            run_jobs(time.sleep, [0.05] * 100, "", at(cluster.address))
    finally:
        stop(stranger)


def test_embedding_fits_and_scores_equal_local_ones(cluster, here, tmp_path, monkeypatch):
    tiny_backbone(tmp_path / "backbone")
    settings = {
        "compute": at(None).model_dump(),
        "photos.demo.cities": 2,
        "lifelong.methods": ["finetune"],
        "lifelong.backbone": {"name": "../backbone", "side": 28},
        "lifelong.training.epochs": 1,
    }
    make_project(here, settings)

    def run(*commands):
        for stage, *arguments in map(str.split, commands):
            import_module(f"streetshift.lifelong.stages.{stage}").run(*arguments)

    def scores(*options):
        command = "score data/demo/lifelong --model ../model --out scores.parquet --precision float32"
        CliRunner().invoke(app, [*command.split(), *options], catch_exceptions=False)
        return pd.read_parquet("scores.parquet")

    run("demo", "rate", "prepare", "gate", "embed", "fit finetune")
    local = outputs()
    run("score", "select")
    shutil.copytree("models/lifelong/best", "../model")
    local_scores = scores("--threads", "1")
    forget_results()

    forbid_local_jobs(monkeypatch)
    with overriding(cluster=cluster.address):
        run("embed", "fit finetune")
    assert outputs() == local and len(local) >= 4
    pd.testing.assert_frame_equal(scores("--cluster", cluster.address), local_scores, check_exact=True)
    assert len(local_scores) == 100 and not (cluster.folder / "cache").exists()


def test_transfer_fits_equal_local_ones_though_a_worker_is_killed(cluster, here, monkeypatch):
    make_project(here, TINY_TRANSFER | {"transfer.seeds": [1, 2], "transfer.training.updates": 120})
    run_stages(here, "demo", "prepare", "gate", "fit dann")
    local = outputs()
    forget_results()

    def finished():
        return len(list(WORK.glob("transfer/[!.]*")))

    def kill_a_worker():
        wait_until(finished)
        stop(cluster.workers[0])
        return finished()

    change_settings(here, {"compute.cluster": cluster.address})
    forbid_local_jobs(monkeypatch)
    with ThreadPoolExecutor() as background:
        finished_at_the_kill = background.submit(kill_a_worker)
        run_stages(here, "fit dann")
    assert finished_at_the_kill.result() < finished() == 8
    assert outputs() == local


def test_a_dead_workers_job_goes_to_another_and_one_that_kills_them_all_is_named(cluster):
    def die_once(number):
        if number == 2 and not Path("died").exists():
            Path("died").touch()
            signal.raise_signal(signal.SIGKILL)
        return number

    assert run_jobs(die_once, range(6), "", at(cluster.address)) == list(range(6))
    wait_until(lambda: len(cluster.workers) == 1)
    cluster.add_workers(1)
    with pytest.raises(UserError, match="2 Dask workers in turn died on one job"):
        run_jobs(signal.raise_signal, [signal.SIGKILL], "", at(cluster.address))
    wait_until(lambda: not cluster.workers)


def test_a_command_waits_for_workers_and_says_when_the_scheduler_is_lost(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    empty = Cluster(tmp_path / "empty")

    def lose_it():
        wait_until(lambda: "Waiting for the Dask cluster to have a worker" in capsys.readouterr().err)
        empty.close()

    try:
        with ThreadPoolExecutor() as background, dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
            losing = background.submit(lose_it)
            with pytest.raises(UserError, match=f"scheduler at {empty.address} was lost"):
                run_jobs(abs, [1], "", at(empty.address))
        losing.result()
    finally:
        empty.close()


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "127.0.0.1:port", "smoke://127.0.0.1:{port}"])
def test_an_address_without_a_scheduler_is_named(address):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))
        address = address.format(port=ours.getsockname()[1])
        with pytest.raises(UserError, match=f"no Dask scheduler to reach at {address}"):
            run_jobs(abs, [1], "", at(address))


def test_the_missing_extra_is_named(shared_cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UserError, match="its `dask` extra"):
        run_jobs(abs, [1], "", at(shared_cluster.address))
