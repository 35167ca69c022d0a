"""How large a table or an archive may be. Each is checked before the costly work begins."""

from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipInfo

from streetshift.errors import UserError

MAX_COLUMNS = 5_000
MAX_ROWS = 25_000_000
# For a table that is held whole. Preparation reads its source in batches, and is not bound by this.
MAX_CELLS = 250_000_000
# A full sheet of a million rows and 25 columns unpacks to about a gigabyte.
MAX_WORKBOOK_BYTES = 2 * 10**9
# A zip of boundaries or outcomes, which is read into memory.
MAX_CENSUS_ARCHIVE_BYTES = 4 * 10**9
# A zip of photos. Place Pulse 2.0 unpacks to a few gigabytes.
MAX_ARCHIVE_BYTES = 20 * 10**9


def check_shape(path: Path, rows: int, columns: int, *, whole: bool = False) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{path} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if rows > MAX_ROWS:
        raise UserError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Leave out some cities.")
    if whole and rows * columns > MAX_CELLS:
        raise UserError(
            f"{path} has about {rows:,} rows of {columns:,} columns; the limit is {MAX_CELLS:,} cells. "
            "Split it, or delete the columns and stray cells that are not needed."
        )


def check_unpacked_size(path: Path, members: Iterable[ZipInfo], limit: int) -> None:
    if (size := sum(member.file_size for member in members)) > limit:
        raise UserError(f"{path} unpacks to {size / 1e9:,.1f} GB; the limit is {limit / 1e9:g} GB.")
