"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track as track_with_bar

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOG_LINES = 15


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """A bar on a terminal; in a log, where a bar would show nothing, an occasional line."""
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track_with_bar(items, escape(description), total=total, console=console)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            print(f"{description}: {done}/{total}", file=sys.stderr, flush=True)
            last_line = time.monotonic()
