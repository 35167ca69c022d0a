"""The zip archives in which data sets, boundaries and their tables are published."""

import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from streetshift.errors import UserError
from streetshift.runtime.progress import track
from streetshift.tables import limits


def members(archive: Path, suffix: str) -> list[ZipInfo]:
    try:
        with ZipFile(archive) as opened:
            listed = opened.infolist()
    except BadZipFile as error:
        raise UserError(f"{archive} is not a whole zip archive. Download it again.") from error
    # macOS adds a hidden twin of every file.
    visible = [member for member in listed if not Path(member.filename).name.startswith(".")]
    return [member for member in visible if member.filename.lower().endswith(suffix)]


def only_member(archive: Path, suffix: str) -> ZipInfo:
    found = members(archive, suffix)
    if len(found) != 1:
        raise UserError(f"{archive} holds {len(found)} {suffix} files, not one. Unpack the one you mean.")
    # A shapefile is several files of one name.
    stem = found[0].filename[: -len(suffix)]
    parts = [member for member in members(archive, "") if member.filename.startswith(f"{stem}.")]
    limits.check_unpacked_size(archive, parts, limits.MAX_CENSUS_ARCHIVE_BYTES)
    return found[0]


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
            with ZipFile(data) as archive:
                wanted = [file for file in archive.infolist() if file.filename.lower().endswith(suffixes)]
                limits.check_unpacked_size(data, wanted, limits.MAX_ARCHIVE_BYTES)
                for member in track(wanted, "Unpacking", len(wanted)):
                    archive.extract(member, folder)
        except (BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"{data} cannot be unpacked: {error}") from error
        try:
            yield folder
        except UserError as error:
            raise UserError(str(error).replace(str(folder), str(data))) from error
