"""The zip archives in which boundaries and their tables are published."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from streetshift.errors import UserError
from streetshift.sources import limits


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
