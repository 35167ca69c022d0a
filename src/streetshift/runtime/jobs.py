"""Independent jobs on all cores."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits

from streetshift.runtime.progress import track
from streetshift.settings.compute import Compute

Job = TypeVar("Job")
Result = TypeVar("Result")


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
    if total is None:
        jobs = list(jobs)
        total = len(jobs)
    count = workers if isinstance(workers, int) else workers.workers
    processes = max(1, min(count or cpu_count(), total))
    # Workers inherit this. Huge pages save about a sixth of a small network's training time.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)
        results: Iterator[Result] = parallel(delayed(_on_one_thread)(function, job) for job in jobs)
        return list(track(results, description, total))


def _on_one_thread(function: Callable[[Job], Result], job: Job) -> Result:
    """Threads change the order of floating-point sums, and so would tie results to the core count."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        return function(job)
