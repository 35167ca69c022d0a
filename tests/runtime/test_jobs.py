"""Jobs on this machine. They are local functions, which reach a worker by value."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from streetshift.errors import UserError
from streetshift.runtime.jobs import run_jobs, starting_workers
from streetshift.runtime.shards import as_shard, own_share
from streetshift.settings.compute import Compute

TWO = Compute(device="cpu", precision="float32", workers=2)


def test_workers_follow_the_working_directory_and_our_variables(tmp_path, monkeypatch):
    def surroundings(_):
        return os.getpid(), Path.cwd(), os.environ.get("STREETSHIFT_TRIAL")

    monkeypatch.setenv("STREETSHIFT_TRIAL", "on")
    first = run_jobs(surroundings, range(4), "", TWO)
    monkeypatch.delenv("STREETSHIFT_TRIAL")
    monkeypatch.chdir(tmp_path)
    second = run_jobs(surroundings, range(4), "", TWO)
    assert {found[2] for found in first} == {"on"}
    assert {found[1:] for found in second} == {(tmp_path, None)}
    assert os.getpid() not in {found[0] for found in first + second}


def test_one_job_needs_no_worker_and_neither_do_the_jobs_of_a_job():
    assert run_jobs(lambda _: os.getpid(), [0], "", TWO) == [os.getpid()]

    def processes(_):
        return {os.getpid(), *run_jobs(lambda _: os.getpid(), range(3), "", 2)}

    assert list(map(len, run_jobs(processes, range(2), "", TWO))) == [1, 1]


def test_jobs_are_drawn_as_they_are_needed(tmp_path):
    ahead = []

    def jobs():
        for number in range(30):
            ahead.append(number - len(list(tmp_path.iterdir())))
            yield tmp_path / str(number)

    run_jobs(Path.touch, jobs(), "", TWO, total=30)
    assert len(ahead) == 30 and max(ahead) <= 6


def test_a_worker_forgets_the_files_of_another_project(tmp_path, monkeypatch):
    def remembered(_):
        from streetshift.runtime.methods import MethodCode, code_sha256

        before = code_sha256.cache_info().currsize
        code_sha256(MethodCode("transfer", "constant"))
        return os.getpid(), before

    def first_of_each_worker():
        return set(dict(reversed(run_jobs(remembered, range(8), "", TWO))).values())

    first_of_each_worker()
    monkeypatch.chdir(tmp_path)
    assert first_of_each_worker() == {0}


def test_workers_import_while_the_command_does():
    def has_module(_):
        return "wave" in sys.modules

    assert not any(run_jobs(has_module, range(2), "", TWO))
    with starting_workers(TWO, 2, ["wave"]):
        pass
    # One worker may take both imports of so small a module.
    assert any(any(run_jobs(has_module, range(20), "", TWO)) for _ in range(20))


def test_a_workers_refusal_or_death_is_a_plain_error():
    def refuse(_):
        raise UserError("No such city.")

    with pytest.raises(UserError) as refusal:
        run_jobs(refuse, range(2), "", TWO)
    assert str(refusal.value) == "No such city."
    with pytest.raises(UserError, match="killed, most likely for lack of memory"):
        run_jobs(lambda _: signal.raise_signal(signal.SIGKILL), range(2), "", TWO)


@pytest.mark.parametrize("shards", [1, 3, 9])
def test_shards_do_each_job_once_and_stop_before_the_output(shards):
    done, outputs = [], []

    def stage():
        with own_share() as share:
            done.extend(range(7)[share])
        outputs.append("written")

    for shard in range(shards):
        with as_shard(shard, shards):
            stage()
    assert (sorted(done), outputs) == (list(range(7)), [])
    stage()
    assert (done[7:], outputs) == (list(range(7)), ["written"])


KILLED_COMMAND = """
import os, sys, time
from streetshift.runtime.jobs import run_jobs

def work(busy):
    # One write: an unbuffered print makes two, and the workers' lines could interleave.
    os.write(1, f"{os.getpid()}\\n".encode())
    while busy:
        pass

run_jobs(work, [sys.argv[1] == "busy"] * 2, "", 2)
time.sleep(600)
"""


@pytest.mark.parametrize("state", ["busy", "idle"])
def test_workers_end_with_a_command_that_is_killed(state):
    arguments = [sys.executable, "-c", KILLED_COMMAND, state]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, process_group=0) as command:
        try:
            workers = {int(command.stdout.readline()) for _ in range(2)}
            assert command.pid not in workers
            command.kill()
            # The pipe closes only when every process that shares it has ended.
            command.communicate(timeout=60)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(command.pid, signal.SIGKILL)
