"""Results that are kept only so that a stopped run can go on."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.runtime.store import Arrays, load_model, save_model

Result = tuple[dict[str, Any], Arrays]

_KIND = "partial result"


def remembered(folder: Path, work: Callable[[], Result]) -> Result:
    """What `work` gave before, unless that is missing or does not match its hashes."""
    with suppress(UserError):
        return load_model(folder, _KIND)
    result = work()
    save_model(folder, _KIND, *result)
    return result
