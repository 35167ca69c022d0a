"""The one rule for files that a user names: replace only what this command wrote, and nobody has changed.

What was written is recorded in a hidden folder beside it, so that the record moves with the output.
"""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.files import write_bytes
from streetshift.runtime.hashing import file_sha256

RECORDS = ".streetshift-written"
_MODEL_FILES = (
    "model.json",
    "weights.safetensors",
    "MODEL_CARD.md",
    "trust",
    "ledger",
    "backbone",
    "method.py",
)
_REMEDY = "Choose another name, or add --force to replace it."


@dataclass(frozen=True)
class Outputs:
    """What one command may write. `force` lifts the rule, but never for one of `inputs`."""

    command: str
    inputs: Collection[object] = ()
    force: bool = False

    def check(self, *paths: Path) -> None:
        """Call before the work, so that a refusal costs no time."""
        for path in paths:
            if path.is_dir():
                raise UserError(f"{path} is a folder, and `{self.command}` would write a file of that name.")
            self._check_place(path)
            if path.exists() and path.stat().st_size and not self.force and not self._is_ours(path):
                if _recorded(path)[:1] == [self.command]:
                    raise UserError(f"{path} has been changed since `{self.command}` wrote it. {_REMEDY}")
                raise UserError(f"{path} already exists, and would be lost. {_REMEDY}")

    def check_model(self, folder: Path) -> None:
        """A model is hours of work, so it is kept whoever wrote it. No other folder is ever replaced."""
        self._check_place(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            if not all((folder / name).is_file() for name in _MODEL_FILES[:2]):
                raise UserError(f"{folder} already exists, and is not a model. Choose another name.")
            # A hidden file is a file browser's note, but a hidden folder may be a repository.
            entries = (p for p in sorted(folder.iterdir()) if p.is_dir() or not p.name.startswith("."))
            if others := [path.name for path in entries if path.name not in _MODEL_FILES]:
                raise UserError(f"{folder} also holds {others[0]}, which would be lost. Choose another name.")
            if not self.force:
                raise UserError(f"{folder} already exists, and would be lost. {_REMEDY}")

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """The block writes `path`. It is checked again, since the work may have taken hours."""
        self.check(path)
        yield
        write_bytes(_record(path), f"{self.command}\n{file_sha256(path)}\n".encode())

    def remove(self, path: Path) -> None:
        """Delete an earlier run's file that this run has nothing for. Anyone else's stays."""
        if path.is_file() and self._is_ours(path):
            path.unlink()
            _record(path).unlink()

    def _check_place(self, path: Path) -> None:
        for given in self.inputs:
            if isinstance(given, str | Path) and Path(given).resolve().is_relative_to(path.resolve()):
                raise UserError(f"{path} is an input of this command, or holds one. Choose another name.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        try:
            # Permissions do not show a read-only mount or a full quota.
            with tempfile.TemporaryFile(dir=folder, prefix=".partial-"):
                pass
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise UserError(
                f"{path} cannot be written in {folder}: {cause}. Choose another place."
            ) from error

    def _is_ours(self, path: Path) -> bool:
        return _recorded(path) == [self.command, file_sha256(path)]


def _record(path: Path) -> Path:
    return path.parent / RECORDS / path.name


def _recorded(path: Path) -> list[str]:
    with suppress(OSError, UnicodeError):
        return _record(path).read_text().splitlines()
    return []
