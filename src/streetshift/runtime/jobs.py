"""Independent jobs, on all cores or on a cluster."""

import os
import pickle
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

import cloudpickle
from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky.process_executor import TerminatedWorkerError

from streetshift.errors import UserError
from streetshift.runtime.process import preload
from streetshift.runtime.progress import track
from streetshift.runtime.worker import IN_WORKER, Assignment, end_with, one_thread, serve
from streetshift.settings.compute import Compute

Job = TypeVar("Job")
Result = TypeVar("Result")

# For the workers. Huge pages, kept from one update to the next, spare training most page faults.
_MALLOC = ("hugetlb=1", f"trim_threshold={2**28}", f"mmap_threshold={2**25}")


def run_jobs(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    description: str,
    workers: Compute | int,
    total: int | None = None,
) -> list[Result]:
    """Results in the order of `jobs`. A number of `workers` keeps the jobs on this machine; 0 is one a core.

    A job may run on another machine, in this working directory and with these STREETSHIFT_ variables. It may
    be run again if its worker dies. Jobs that it starts itself run in its own process.
    To let `--shard` divide a stage's jobs, see `shards.own_share`.

    Given `total`, jobs are drawn only as workers need them, so their data is never all in memory.
    """
    if IN_WORKER.get():
        return list(_here(function, jobs))
    if total is None:
        jobs = list(jobs)
        total = len(jobs)
    pickled_jobs = map(cloudpickle.dumps, jobs)
    if isinstance(workers, Compute) and workers.cluster and total:
        from streetshift.runtime.cluster import on_cluster

        pickled = on_cluster(workers, Assignment.of(function), pickled_jobs)
    elif (processes := _processes(workers, total)) > 1:
        assignment = Assignment.of(function)
        pickled = _in_processes(processes, (delayed(serve)(assignment, job) for job in pickled_jobs))
    else:
        return list(track(_here(function, jobs), description, total))
    with closing(pickled), _naming_killed_workers():
        return list(track(map(pickle.loads, pickled), description, total))


@contextmanager
def starting_workers(compute: Compute, jobs: int, modules: list[str]) -> Iterator[None]:
    """Have the local workers import `modules` during the block, while this process does so too."""
    processes = 1 if compute.cluster else _processes(compute, jobs)
    if processes == 1:
        yield
        return
    imports = _in_processes(processes, [delayed(preload)(modules)] * processes)
    with _naming_killed_workers():
        try:
            yield
        finally:
            list(imports)


def _processes(workers: Compute | int, jobs: int) -> int:
    wanted = workers.workers if isinstance(workers, Compute) else workers
    return max(1, min(wanted or cpu_count(), jobs))


def _here(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    for job in jobs:
        with one_thread():
            result = function(job)
        yield result


def _in_processes(processes: int, calls: Iterable[Any]) -> Generator[Any]:
    """The calls start at once. The processes stay for the next caller."""
    with (
        parallel_config("loky", inner_max_num_threads=1, initializer=end_with, initargs=(os.getpid(),)),
        _deaf_to_interrupts(),
        _tuned_allocator(),
    ):
        parallel = Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)
        results: Generator[Any] = parallel(calls)
    return results


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Workers started in this block stay so. On Ctrl-C this process ends them, with no traceback."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield


@contextmanager
def _tuned_allocator() -> Iterator[None]:
    """For the workers started in this block."""
    with ExitStack() as stack:
        if "GLIBC_TUNABLES" not in os.environ:
            os.environ["GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{option}" for option in _MALLOC)
            stack.callback(os.environ.pop, "GLIBC_TUNABLES", None)
        yield


@contextmanager
def _naming_killed_workers() -> Iterator[None]:
    try:
        yield
    except TerminatedWorkerError as error:
        raise UserError(
            "A worker process was killed, most likely for lack of memory. "
            "Lower compute.workers or --threads and run again: finished work is kept."
        ) from error
