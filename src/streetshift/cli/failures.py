"""How a command ends when the fault is not in its code: with a line, and no traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from streetshift.errors import UserError

# These report a full disk or a damaged file by errors of their own. Importing them would slow every command.
_FILE_LIBRARIES = ("_duckdb", "pyarrow", "pyogrio", "safetensors")
_LONGEST_CAUSE = 400


@contextmanager
def plain_failures() -> Iterator[None]:
    interrupted = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT)
    # A shell starts a background job with Ctrl-C ignored, and it must stay so.
    if usual is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        # DuckDB, and an extension that is being imported, turn Ctrl-C into another error.
        if interrupted:
            sys.exit(128 + signal.SIGINT)
        if message := _explain(error):
            sys.exit(f"Error: {message}")
        raise
    finally:
        signal.signal(signal.SIGINT, usual)


def _explain(error: BaseException) -> str | None:
    """None for a bug, whose traceback is worth more than a line."""
    if isinstance(error, UserError):
        return str(error)
    cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
    if isinstance(error, MemoryError):
        return f"Out of memory. Try fewer workers. {cause}".strip()
    if isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _FILE_LIBRARIES:
        # `atomic` notes what it was writing. Of nested drafts, only the outermost has the user's name.
        return ": ".join([*getattr(error, "__notes__", [])[-1:], cause])
    return None
