"""Importing large libraries quickly."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def importing() -> Iterator[None]:
    """PyTorch's import makes many objects and no garbage. Searching them, now and at exit, is slow."""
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
