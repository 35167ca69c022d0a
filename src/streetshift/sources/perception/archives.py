"""Data sets that come as a zip."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streetshift.errors import UserError
from streetshift.runtime.progress import track
from streetshift.sources import limits


def is_archive(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".zip"


@contextmanager
def unpacked(data: Path, suffixes: tuple[str, ...] = ("",)) -> Iterator[Path]:
    """`data` itself, or for a zip a temporary folder with its files that end in one of `suffixes`."""
    if not is_archive(data):
        yield data
        return
    with tempfile.TemporaryDirectory() as scratch:
        # A manifest without a city is named for its folder.
        folder = Path(scratch, data.stem)
        folder.mkdir()
        try:
            with zipfile.ZipFile(data) as archive:
                members = [
                    member for member in archive.infolist() if member.filename.lower().endswith(suffixes)
                ]
                limits.check_unpacked_size(data, members, limits.MAX_ARCHIVE_BYTES)
                for member in track(members, "Unpacking", len(members)):
                    archive.extract(member, folder)
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"{data} cannot be unpacked: {error}") from error
        try:
            yield folder
        except UserError as error:
            raise UserError(str(error).replace(str(folder), str(data))) from error
