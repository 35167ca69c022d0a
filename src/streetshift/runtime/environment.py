"""What surrounds a job, besides its own inputs."""

import os
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

import platformdirs

from streetshift.runtime.hashing import PACKAGE

CACHE_VARIABLE = "STREETSHIFT_CACHE"
_BUILT = PACKAGE / "project" / "template"
# The default settings, pipeline and suites. A wheel carries the repository's; a checkout has them in place.
TEMPLATE = _BUILT if _BUILT.is_dir() else PACKAGE.parents[1]


def cache_root() -> Path:
    """Shared between projects, and safe to delete."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("streetshift"))


def under_dvc() -> bool:
    """If so, DVC will take the results for current until a declared dependency changes."""
    return "DVC_STAGE" in os.environ


def library_versions(names: Iterable[str]) -> dict[str, str]:
    """Of those that are installed, without importing them."""
    return {name: installed.version for name in names for installed in distributions(name=name)}
