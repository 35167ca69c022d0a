"""Stand-ins for source files, so that DVC reruns a stage when its installed code changes.

Depending on site-packages would put this machine's paths in dvc.lock. A project instead tracks one
tiny file a module, which holds that module's hash, and `${code}` in dvc.yaml points at them.
"""

from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.runtime.hashing import PACKAGE, file_sha256

FINGERPRINTS = Path(".streetshift/code")

_NO_STAGE_IMPORTS = ("cli", "project", "use")


def _source_files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.suffix in (".py", ".html", ".css")]


def _fingerprints(package: Path) -> dict[Path, str]:
    modules = (path.relative_to(package) for path in _source_files(package))
    return {m: f"# {file_sha256(package / m)}" for m in modules if m.parts[0] not in _NO_STAGE_IMPORTS}


def write_fingerprints(folder: Path) -> None:
    with atomic(folder) as draft:
        for module, fingerprint in _fingerprints(PACKAGE).items():
            (draft / module).parent.mkdir(parents=True, exist_ok=True)
            (draft / module).write_text(fingerprint)


def is_same_code(folder: Path) -> bool:
    if folder.resolve() == PACKAGE:
        return True
    if folder == FINGERPRINTS:
        recorded = {path.relative_to(folder): path.read_text() for path in _source_files(folder)}
        return recorded == _fingerprints(PACKAGE)
    # A queued experiment runs in a copy of the checkout, and so beside a copy of the source.
    return _fingerprints(folder) == _fingerprints(PACKAGE)


def require_same_code(folder: Path) -> None:
    if is_same_code(folder):
        return
    if folder == FINGERPRINTS:
        raise UserError("This project was made by other streetshift code. Run `streetshift upgrade`.")
    raise UserError(f"The installed streetshift is not the one in {folder}. Run `pip install -e .`.")
