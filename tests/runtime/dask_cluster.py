"""A real Dask scheduler and worker processes, on loopback only."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from distributed import Client

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def without_streetshift(folder):
    """Variables under which streetshift cannot be imported."""
    folder.mkdir()
    (folder / "streetshift.py").write_text("raise ModuleNotFoundError('streetshift')")
    return {"PYTHONPATH": str(folder)}


class Cluster:
    """Its processes have a working directory and a cache of their own, and libraries set to three threads."""

    def __init__(self, folder: Path):
        self.folder, self._processes = folder, []
        variables = without_streetshift(folder / "bare")
        variables["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "1"
        card = folder / "scheduler.json"
        self.scheduler = self._start(variables, "scheduler", "--port", "0", "--scheduler-file", str(card))
        self.address = json.loads(wait_until(lambda: card.exists() and card.read_text()))["address"]

    def _start(self, variables, kind, *arguments):
        own = {"STREETSHIFT_CACHE": str(self.folder / "cache"), "OMP_NUM_THREADS": "3"}
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments, *_LOOPBACK],
                cwd=self.folder,
                env=os.environ | own | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)} | variables,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    @property
    def workers(self):
        return [process for process in self._processes[1:] if process.poll() is None]

    def add_workers(self, count, variables=None):
        """They have two threads each, and no nanny to restart them."""
        arguments = ["worker", self.address, "--no-nanny", "--nthreads", "2", "--memory-limit", "0"]
        added = [self._start(variables or {}, *arguments) for _ in range(count)]
        with Client(self.address) as client:
            wait_until(lambda: len(client.nthreads()) == len(self.workers))
        return added

    def listens_on(self):
        sockets = (
            s for p in (self.scheduler, *self.workers) for s in psutil.Process(p.pid).net_connections()
        )
        return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}

    def close(self):
        for process in self._processes:
            stop(process)


def stop(process):
    process.kill()
    process.wait()
