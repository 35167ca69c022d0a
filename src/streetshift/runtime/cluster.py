"""Jobs on a Dask cluster whose workers share this machine's files, and what such a worker must have."""

import platform
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import cloudpickle

from streetshift.errors import UserError
from streetshift.runtime.environment import CACHE_VARIABLE, cache_root, library_versions
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import package_hash
from streetshift.runtime.progress import log
from streetshift.runtime.worker import Assignment
from streetshift.settings.base import PARAMS
from streetshift.settings.compute import Compute, Precision

if TYPE_CHECKING:
    from distributed import Client

# Both are taken at import: a worker goes on with what it started with, whatever is installed later.
CODE = package_hash()
_VERSIONS = {"Python": ".".join(platform.python_version_tuple()[:2])} | library_versions(
    ("numpy", "pandas", "pillow", "pyarrow", "scikit-learn", "scipy", "torch", "transformers", "xgboost-cpu")
)


@contextmanager
def demands(compute: Compute) -> Iterator[Callable[[], None]]:
    """A check to run on a worker during the block, once its code is known to be `CODE`."""
    with ExitStack() as stack:

        def marker(folder: Path) -> Path:
            """A worker could have a folder of its own at the same path, and its results would stay there."""
            folder.mkdir(parents=True, exist_ok=True)
            return Path(stack.enter_context(TemporaryDirectory(dir=folder, prefix=".shared-")))

        here, cache = Path.cwd(), cache_root().absolute()
        advice = "Put it on a file system that the workers share, at the same path"
        signs = {
            marker(here / WORK) if PARAMS.is_file() else here: f"the folder {here}. {advice}.",
            marker(cache): f"the cache {cache}. {advice}; {CACHE_VARIABLE} names it.",
        }
        settings = compute.device, compute.precision
        yield partial(_check, signs, _VERSIONS, settings, _meaning_of_auto(*settings))


def _check(
    signs: dict[Path, str], versions: dict[str, str], settings: tuple[str, Precision], meaning: str | None
) -> None:
    worker = f"The Dask worker on {socket.gethostname()}"
    for sign, complaint in signs.items():
        if not sign.exists():
            raise UserError(f"{worker} does not see {complaint}")
    for name, version in versions.items():
        if _VERSIONS.get(name) != version:
            raise UserError(
                f"{worker} has {name} {_VERSIONS.get(name, 'missing')}, and this machine {version}. "
                "Install the same there, and restart the workers."
            )
    if (own := _meaning_of_auto(*settings)) != meaning:
        raise UserError(
            f"{worker} would compute in {own}, and this machine in {meaning}. "
            "Name a device and a precision in place of auto."
        )


def _meaning_of_auto(device: str, precision: Precision) -> str | None:
    """With both named, a machine without a GPU can give work to machines that have one."""
    if "auto" not in (device, precision):
        return None
    from streetshift.runtime.device import arithmetic

    return arithmetic(device, precision)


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
            from streetshift.runtime import cluster, worker
        except ImportError:
            return socket.gethostname()
        if code != cluster.CODE:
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
            log.warning("Waiting for the Dask cluster to have a worker.")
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
