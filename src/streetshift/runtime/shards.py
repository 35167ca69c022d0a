"""One stage's work divided among several commands, with `--shard` and `--shards`.

A shard leaves its results in the work folder or the token cache and stops. It must write no output of the
stage. A plain run then finds everything done, and writes the outputs.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_SHARE: ContextVar[slice | None] = ContextVar("share", default=None)


class _ShareDone(BaseException):
    """Ends a stage early. Like SystemExit, it is no error, and passes through handlers of errors."""


@contextmanager
def as_shard(shard: int, shards: int) -> Iterator[None]:
    """A stage run in this block goes no further than its `own_share`. Shards count from 0."""
    token = _SHARE.set(slice(shard, None, shards))
    try:
        with suppress(_ShareDone):
            yield
    finally:
        _SHARE.reset(token)


def is_shard() -> bool:
    """If so, jobs must not save the stage's models."""
    return _SHARE.get() is not None


@contextmanager
def own_share() -> Iterator[slice]:
    """The part of the stage's work that falls to this command. A shard's stage ends with the block.

    Slice a list that is the same in every shard, such as all the fits or photos, finished or not:

        with own_share() as share:
            results = run_jobs(fitter, fits[share], description, compute)
    """
    yield _SHARE.get() or slice(None)
    if is_shard():
        raise _ShareDone
