"""The one resume cache: results that are kept only so that a stopped run can go on."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from streetshift.errors import UserError
from streetshift.runtime.files import remove_drafts
from streetshift.runtime.store import Arrays, load_model, save_model

Result = tuple[dict[str, Any], Arrays]
_KIND = "partial result"


def remembered(folder: Path, work: Callable[[], Result]) -> Result:
    """What `work` gave before, unless that is missing or damaged. `folder` is named by all its inputs.

    Of several processes that want one result, one works and the others wait for it.
    """
    with FileLock(folder.parent / ".locks" / folder.name):
        with suppress(UserError):
            return load_model(folder, _KIND)
        remove_drafts(folder)
        result = work()
        save_model(folder, _KIND, *result)
    return result
