"""Content hashes of files, values and code, and seeds derived from names."""

import ast
import hashlib
import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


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


@cache
def code_digest(module: str) -> str:
    """Hash of a streetshift module and of all that it imports from the package, comments aside."""
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        stem = PACKAGE.joinpath(*name.split(".")[1:])
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if name not in sources and path.is_file():
            tree = ast.parse(path.read_bytes())
            sources[name] = ast.unparse(tree)
            pending += [found for found in _imports(tree) if found.startswith("streetshift.")]
    return digest(sources)


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
