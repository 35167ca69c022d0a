"""What stands for the code in dvc.yaml, so that DVC reruns a stage when the code that it uses changes.

DVC does not follow imports, slows with every dependency, and would put site-packages' path in dvc.lock. So
each stage depends on one file, its fingerprint, which lists the hashes of the modules that it imports. A
first stage writes these whenever `${code}` changes: the source in a checkout, and INSTALLED in a project.
"""

from collections.abc import Iterator
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.files import atomic, remove_drafts, write_bytes
from streetshift.runtime.hashing import PACKAGE, file_sha256, files_under, imported_files, package_digest
from streetshift.transfer.methods import METHODS, method_module

INSTALLED = Path(".streetshift/installed")
FINGERPRINTS = Path(".streetshift/code")

# It imports the transfer methods by name, which no import statement shows.
_REGISTRY = "transfer/methods/__init__.py"
_RUN_ONE_METHOD = ("transfer_fit", "transfer_continuation")


def record_installed(root: Path) -> None:
    write_bytes(root / INSTALLED, package_digest(PACKAGE).encode())


def is_same_code(code: Path) -> bool:
    if code == INSTALLED:
        return code.is_file() and code.read_text() == package_digest(PACKAGE)
    # A queued experiment runs in a copy of the checkout, and so beside a copy of the source.
    return code.resolve() == PACKAGE or package_digest(code) == package_digest(PACKAGE)


def require_same_code(code: Path) -> None:
    if is_same_code(code):
        return
    if code == INSTALLED:
        raise UserError("This project was made by other streetshift code. Run `streetshift upgrade`.")
    raise UserError(f"The installed streetshift is not the one in {code}. Run `pip install -e .`.")


def write_fingerprints() -> None:
    remove_drafts(FINGERPRINTS)
    with atomic(FINGERPRINTS) as draft:
        draft.mkdir()
        for name, modules in _entry_points():
            files = imported_files(modules)
            files += files_under(sorted({file.with_name("templates") for file in files}))
            (draft / name).write_text("".join(f"{_line(file)}\n" for file in files))


def is_current(fingerprint: Path) -> bool:
    """While the listed files are unchanged, so are their imports."""
    listed = {line: PACKAGE / line.partition("  ")[2] for line in fingerprint.read_text().splitlines()}
    return all(file.is_file() and _line(file) == line for line, file in listed.items())


def _line(file: Path) -> str:
    return f"{file_sha256(file)}  {file.relative_to(PACKAGE).as_posix()}"


def _entry_points() -> Iterator[tuple[str, list[str]]]:
    """Each fingerprint's name, and the modules from which its stage starts."""
    methods = {name: method_module(name) for name in METHODS}
    for path in PACKAGE.glob("*/stages/[!_.]*.py"):
        study = path.parents[1].name
        name, module = f"{study}_{path.stem}", f"streetshift.{study}.stages.{path.stem}"
        if name in _RUN_ONE_METHOD:
            yield from ((f"{name}-{method}", [module, methods[method]]) for method in methods)
        elif PACKAGE / _REGISTRY in imported_files([module]):
            yield name, [module, *methods.values()]
        else:
            yield name, [module]
