"""What a worker on another machine must have, for its results to be this machine's."""

import platform
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from streetshift.errors import UserError
from streetshift.runtime.environment import CACHE_VARIABLE, cache_root, library_versions
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import PACKAGE, package_digest
from streetshift.settings.base import PARAMS
from streetshift.settings.compute import Compute, Precision

# Both are taken at import: a worker goes on with what it started with, whatever is installed later.
CODE = package_digest(PACKAGE)
_VERSIONS = {"Python": ".".join(platform.python_version_tuple()[:2])} | library_versions(
    ("numpy", "pandas", "pillow", "pyarrow", "scikit-learn", "scipy", "torch", "transformers", "xgboost-cpu")
)


@contextmanager
def demands(compute: Compute) -> Iterator[Callable[[], None]]:
    """A check to run on a worker during the block, once its code is known to be `CODE`."""
    with ExitStack() as stack:

        def marker(folder: Path) -> Path:
            """A worker could have a folder of its own at the same path, and its results would stay there."""
            folder.mkdir(parents=True, exist_ok=True)
            return Path(stack.enter_context(TemporaryDirectory(dir=folder, prefix=".shared-")))

        here, cache = Path.cwd(), cache_root().absolute()
        advice = "Put it on a file system that the workers share, at the same path"
        signs = {
            marker(here / WORK) if PARAMS.is_file() else here: f"the folder {here}. {advice}.",
            marker(cache): f"the cache {cache}. {advice}; {CACHE_VARIABLE} names it.",
        }
        settings = compute.device, compute.precision
        yield partial(_check, signs, _VERSIONS, settings, _meaning_of_auto(*settings))


def _check(
    signs: dict[Path, str], versions: dict[str, str], settings: tuple[str, Precision], meaning: str | None
) -> None:
    worker = f"The Dask worker on {socket.gethostname()}"
    for sign, complaint in signs.items():
        if not sign.exists():
            raise UserError(f"{worker} does not see {complaint}")
    for name, version in versions.items():
        if _VERSIONS.get(name) != version:
            raise UserError(
                f"{worker} has {name} {_VERSIONS.get(name, 'missing')}, and this machine {version}. "
                "Install the same there, and restart the workers."
            )
    if (own := _meaning_of_auto(*settings)) != meaning:
        raise UserError(
            f"{worker} would compute in {own}, and this machine in {meaning}. "
            "Name a device and a precision in place of auto."
        )


def _meaning_of_auto(device: str, precision: Precision) -> str | None:
    """With both named, a machine without a GPU can give work to machines that have one."""
    if "auto" not in (device, precision):
        return None
    from streetshift.runtime.arithmetic import arithmetic

    return arithmetic(device, precision)
