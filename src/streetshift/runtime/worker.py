"""A job in another process, made to run just as it would in the command's own."""

import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import cloudpickle
from threadpoolctl import threadpool_limits

from streetshift.runtime.environment import CACHE_VARIABLE, cache_root
from streetshift.runtime.process import importing, own_process, show_messages
from streetshift.runtime.progress import log

IN_WORKER: ContextVar[bool] = ContextVar("in_worker", default=False)

_THIS_COMMAND = uuid4().hex
_OUR_VARIABLES = "STREETSHIFT_"
# For libraries that are not loaded yet, and so are beyond the reach of `one_thread`.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_SECONDS_BETWEEN_LOOKS = 0.5
# Callers at once would put back each other's limits, and not the user's.
_thread_counts = threading.RLock()


def end_with(parent: int) -> None:
    """End this process, idle or busy, once `parent` has ended. A parent that is killed cannot see to that."""

    def watch() -> None:
        # An orphan is given another parent.
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    own_process()
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def one_thread() -> Iterator[None]:
    """Threads change the order of floating-point sums, and so would tie results to the core count."""
    with _thread_counts, ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield


@dataclass(frozen=True)
class Assignment:
    """What the jobs of one `run_jobs` have in common."""

    id: str
    command: str
    folder: Path
    variables: dict[str, str]
    shows_messages: bool
    # Unpickling imports libraries, which must wait until the variables are set.
    pickled_function: bytes

    @classmethod
    def of(cls, function: Callable[[Any], object]) -> Self:
        variables = {name: value for name, value in os.environ.items() if name.startswith(_OUR_VARIABLES)}
        # The default cache belongs to a user, and a worker may run as another.
        variables[CACHE_VARIABLE] = str(cache_root().absolute())
        return cls(
            uuid4().hex,
            _THIS_COMMAND,
            Path.cwd(),
            variables,
            log.isEnabledFor(logging.INFO),
            cloudpickle.dumps(function),
        )

    def move_in(self) -> None:
        own_process()
        show_messages(self.shows_messages)
        os.chdir(self.folder)
        for name in [name for name in os.environ if name.startswith(_OUR_VARIABLES)]:
            if name not in self.variables:
                del os.environ[name]
        os.environ.update(self.variables | _ONE_THREAD)

    @cached_property
    def function(self) -> Callable[[Any], object]:
        with importing():
            function: Callable[[Any], object] = pickle.loads(self.pickled_function)
        return function


# The working directory, the environment and PyTorch's seed belong to the whole process.
_one_job_at_a_time = threading.Lock()
_current: Assignment | None = None


def serve(assignment: Assignment, pickled_job: bytes, check: Callable[[], None] | None = None) -> bytes:
    """The job's pickled result. The function lives as long as its assignment, and so may keep what it loads.

    `check` can refuse an assignment that is new to this worker.
    """
    global _current
    with _one_job_at_a_time, ExitStack() as stack:
        stack.callback(IN_WORKER.reset, IN_WORKER.set(True))
        if _current is None or _current.id != assignment.id:
            if check:
                check()
            if _current and (_current.command, _current.folder) != (assignment.command, assignment.folder):
                _forget_files()
            _current = assignment
        _current.move_in()
        function, job = _current.function, pickle.loads(pickled_job)
        with one_thread():
            result: bytes = cloudpickle.dumps(function(job))
        return result


def _forget_files() -> None:
    """A worker outlives a command, and the next may mean another backbone or model by the same name."""
    for name, module in list(sys.modules.items()):
        if name.startswith("streetshift."):
            for value in vars(module).values():
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
