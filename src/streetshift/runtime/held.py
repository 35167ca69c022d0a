"""Files that are opened now and read later, so that a loaded model outlives its folder."""

import os
import shutil
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from streetshift.errors import UserError


class HeldFolder:
    """An open file survives being moved or deleted, and costs nothing until it is read."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._resources = folder.resolve(), ExitStack()
        weakref.finalize(self, self._resources.close)
        self._files: dict[str, tuple[BinaryIO, object]] = {}
        self._copy: Path | None = None
        # Reported only if the files are wanted.
        self._failure = ""
        try:
            for path in filter(Path.is_file, self._folder.iterdir()):
                file = self._resources.enter_context(path.open("rb"))
                self._files[path.name] = file, _version(os.fstat(file.fileno()))
        except OSError as error:
            self._failure = f"{folder} cannot be read: {error.strerror}."

    def path(self) -> Path:
        """The folder itself while it has those very files, and otherwise a temporary copy of them."""
        if self._failure:
            raise UserError(self._failure)
        if self._copy is None and not self._is_in_place():
            self._copy = self._restore()
        return self._copy or self._folder

    def _is_in_place(self) -> bool:
        with suppress(OSError):
            return all(
                _version((self._folder / name).stat()) == was for name, (_, was) in self._files.items()
            )
        return False

    def _restore(self) -> Path:
        copy = Path(self._resources.enter_context(TemporaryDirectory(prefix="streetshift-"))).resolve()
        for name, (file, was) in self._files.items():
            if _version(os.fstat(file.fileno())) != was:
                raise UserError(
                    f"{self._folder / name} was changed after its model was loaded. Load it again."
                )
            file.seek(0)
            with (copy / name).open("wb") as target:
                shutil.copyfileobj(file, target)
        return copy

    def __reduce__(self) -> tuple[type["HeldFolder"], tuple[Path]]:
        """An open file can be neither copied nor sent to a worker, which therefore opens its own."""
        return HeldFolder, (self._folder if self._failure else self.path(),)


def _version(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
