"""Jobs on a Dask cluster whose workers share this machine's files."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle

from streetshift.errors import UserError
from streetshift.runtime.demands import CODE, demands
from streetshift.runtime.worker import Assignment
from streetshift.settings.compute import Compute

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_BETWEEN_WORKER_COUNTS = 2


def on_cluster(compute: Compute, assignment: Assignment, jobs: Iterable[bytes]) -> Generator[bytes]:
    """Pickled results in the order of the pickled `jobs`. Dask gives a dead worker's job to another."""
    with _connection(compute.cluster) as client, demands(compute) as check:
        terms, task = cloudpickle.dumps((assignment, check)), _task()
        calls = ((task, CODE, terms, job) for job in jobs)
        for result in _in_order(client, calls):
            if isinstance(result, str):
                raise UserError(
                    f"The Dask worker on {result} does not have this streetshift's code. "
                    "Install the same version there, and restart the workers."
                )
            yield result


def _task() -> Callable[[str, bytes, bytes], bytes | str]:
    """A local function travels by value, so it runs where streetshift is absent or different."""

    def streetshift_job(code: str, terms: bytes, job: bytes) -> bytes | str:
        import pickle
        import socket

        try:
            from streetshift.runtime import demands, worker
        except ImportError:
            return socket.gethostname()
        if code != demands.CODE:
            return socket.gethostname()
        assignment, check = pickle.loads(terms)
        return worker.serve(assignment, job, check)

    return streetshift_job


@contextmanager
def _connection(address: str | None) -> Iterator["Client"]:
    try:
        import dask
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise UserError("A cluster needs Dask. Install streetshift with its `dask` extra.") from error
    # Our jobs carry their data, which Dask takes for a mistake.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        try:
            client = Client(address)
        except (OSError, TypeError, ValueError) as error:
            raise UserError(f"There is no Dask scheduler to reach at {address}. ({error})") from error
        try:
            with client:
                yield client
        except KilledWorker as error:
            raise UserError(
                f"{error.allowed_failures + 1} Dask workers in turn died on one job, most likely for lack of "
                "memory. Raise their --memory-limit and run again: finished work is kept."
            ) from error
        except (CancelledError, CommClosedError) as error:
            raise UserError(
                f"The Dask scheduler at {address} was lost. Run again: finished work is kept."
            ) from error


def _in_order(client: "Client", calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """One call is out for each worker process, however many threads it has. Workers may come and go."""
    from distributed import wait

    unsent, due = enumerate(calls), 0
    running: dict[Any, int] = {}
    finished: dict[int, Any] = {}
    had_workers = True
    while True:
        workers = len(client.nthreads())
        if had_workers and not workers:
            print("Waiting for the Dask cluster to have a worker.", file=sys.stderr, flush=True)
        had_workers = bool(workers)
        for number, call in islice(unsent, max(0, (workers or 1) - len(running))):
            running[client.submit(*call, pure=False)] = number
        if not running:
            return
        with suppress(TimeoutError):
            for future in wait(list(running), _SECONDS_BETWEEN_WORKER_COUNTS, "FIRST_COMPLETED").done:
                finished[running.pop(future)] = future.result()
        while due in finished:
            yield finished.pop(due)
            due += 1
