"""`streetshift clean`."""

import shutil
from pathlib import Path

from streetshift.project.guards import LOCKS, nothing_running
from streetshift.runtime.environment import cache_root
from streetshift.runtime.files import WORK
from streetshift.settings.base import read_params

# The user may name a cache folder that holds other things too.
_OURS_IN_CACHE = ("tokens", "scoring")
# Training times are measurements, which only training again would bring back.
_KEPT = (LOCKS, WORK / "lifelong-timings")


def clean_up(*, with_cache: bool) -> dict[Path, int]:
    """The bytes that were freed in each place."""
    read_params()
    with nothing_running():
        places = {WORK: [path for path in WORK.glob("*/") if path not in _KEPT]}
        if with_cache:
            places[cache_root()] = [
                path for name in _OURS_IN_CACHE for path in cache_root().glob(f"{name}/*/")
            ]
        return {place: sum(map(_delete, folders)) for place, folders in places.items()}


def _delete(folder: Path) -> int:
    size = sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())
    shutil.rmtree(folder)
    return size
