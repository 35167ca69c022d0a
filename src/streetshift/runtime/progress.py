"""What the library has to say as it works. A command shows it; a program sees it only through `logging`."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

log = logging.getLogger("streetshift")
log.addHandler(logging.NullHandler())

_SECONDS_BETWEEN_LOG_LINES = 15


def track(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    """A bar on a terminal; in a log, where a bar would show nothing, an occasional line."""
    if not log.isEnabledFor(logging.INFO):
        yield from items
        return
    from rich import console, markup, progress

    if (terminal := console.Console(stderr=True)).is_terminal:
        yield from progress.track(items, markup.escape(description), total=total, console=terminal)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if done == total or time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            log.info(f"{description}: {done}/{total}", extra={"progress": True})
            last_line = time.monotonic()
