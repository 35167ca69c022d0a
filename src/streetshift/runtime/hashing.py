"""Content hashes of files, values and code, and seeds derived from names."""

import ast
import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def files_under(paths: Iterable[Path]) -> list[Path]:
    """The given files and every file in the given folders, less hidden ones, in a fixed order."""
    found = []
    for path in paths:
        inside = (p for p in path.rglob("*") if not any(x.startswith(".") for x in p.relative_to(path).parts))
        found += [path] if path.is_file() else sorted(p for p in inside if p.is_file())
    return found


def digest(*values: object) -> str:
    """SHA-256 of JSON-like values, which may hold NumPy arrays and settings sections."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_plain).encode()).hexdigest()


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    # The bytes of an object array are addresses, not content.
    if value.dtype.hasobject:
        return value.tolist()
    return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]


def derive_seed(*names: object) -> int:
    """An independent random stream for each purpose, whatever order the work runs in."""
    return int(digest(*names)[:8], 16)


def code_listing(modules: Iterable[str], sources: Mapping[str, str] | None = None) -> str:
    """The one identity of code: a line for each file, with its SHA-256. Its own hash is `text_sha256`.

    It has streetshift's `modules`, users' `sources` by name, all of ours that either import, and the
    templates beside those.
    """
    own = sources or {}
    files = imported_files([*modules, *(name for text in own.values() for name in _imports(text.encode()))])
    files += files_under(sorted({file.with_name("templates") for file in files}))
    return _listing(files, PACKAGE) + "".join(f"{text_sha256(text)}  {name}\n" for name, text in own.items())


def is_unchanged(listing: str, sources: Mapping[str, str]) -> bool:
    """While the listed code is unchanged, so are its imports, which are slow to follow."""

    def present(name: str) -> str | None:
        if name in sources:
            return text_sha256(sources[name])
        return file_sha256(PACKAGE / name) if (PACKAGE / name).is_file() else None

    return all(present(name) == sha256 for sha256, name in (x.split("  ", 1) for x in listing.splitlines()))


def package_hash(folder: Path = PACKAGE) -> str:
    """Of the listing of all the source in a copy of the streetshift package."""
    files = (path for path in folder.rglob("[!.]*") if path.suffix in (".py", ".html", ".css", ".jinja"))
    return text_sha256(_listing(sorted(files), folder))


def _listing(files: Iterable[Path], root: Path) -> str:
    return "".join(f"{file_sha256(file)}  {file.relative_to(root).as_posix()}\n" for file in files)


def imported_files(modules: Iterable[str]) -> list[Path]:
    """The source of streetshift modules, and of all that they import from the package."""
    files: dict[str, Path | None] = {}
    pending = list(modules)
    while pending:
        if (name := pending.pop()) not in files:
            stem = PACKAGE.joinpath(*name.split(".")[1:])
            files[name] = next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)
            if path := files[name]:
                pending += _imports(path.read_bytes())
    return sorted(filter(None, files.values()))


@cache
def _imports(source: bytes) -> list[str]:
    """In `from a import b`, b too may be a module."""
    names = []
    pending: list[ast.AST] = [ast.parse(source)]
    while pending:
        node = pending.pop()
        # Most of a tree is expressions, which hold no import.
        pending += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [name for name in names if name.partition(".")[0] == "streetshift"]
