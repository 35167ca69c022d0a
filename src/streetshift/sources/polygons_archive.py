"""The zip archives in which boundaries and their tables are published."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from streetshift.errors import UserError

MAX_UNPACKED_BYTES = 4 * 2**30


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
    if found[0].file_size > MAX_UNPACKED_BYTES:
        raise UserError(f"{archive} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB.")
    return found[0]
