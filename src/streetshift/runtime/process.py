"""What streetshift may do to a process of its own, a command or a worker, and never to a user's program."""

import gc
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

from streetshift.runtime.progress import log

_is_ours = False


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        aside = record.levelno >= logging.WARNING or hasattr(record, "progress")
        print(record.getMessage(), file=sys.stderr if aside else sys.stdout, flush=aside)


def show_messages(shown: bool = True) -> None:
    log.handlers = [_Terminal() if shown else logging.NullHandler()]
    log.setLevel(logging.INFO if shown else logging.NOTSET)
    # Otherwise a library that sets up the root logger would show each line twice.
    log.propagate = not shown


def own_process() -> None:
    global _is_ours
    _is_ours = True


@contextmanager
def importing() -> Iterator[None]:
    """PyTorch's import makes many objects and no garbage. Searching them, now and at exit, is slow."""
    if not _is_ours:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def preload(modules: Iterable[str]) -> None:
    with importing():
        for module in modules:
            import_module(module)
