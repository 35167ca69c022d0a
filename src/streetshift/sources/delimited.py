"""Delimited text to a grid of cells."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from streetshift.errors import UserError

# On a tie the comma comes last, since it is also a decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200


def read_delimited(path: Path, *, ragged: bool) -> pd.DataFrame:
    """A row of another width is an error, or with `ragged` a row whose every cell is the line's text."""
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")
    content = text.output()
    separator, width = _dialect(content)
    odd: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number] = row.text
        return "skip"

    names = [str(column) for column in range(width)]
    grid = pyarrow.csv.read_csv(
        pa.BufferReader(content or b"\n"),
        # Row numbers are known only to a single thread.
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).to_pandas()
    if grid.empty:
        return grid
    if "\n" in grid.iat[-1, -1] and not content.rstrip().endswith(b'"'):
        raise UserError(f"{path}: the quotation mark before {grid.iat[-1, -1][:30]!r} is never closed.")

    grid.index = pd.RangeIndex(1, len(grid) + len(odd) + 1).difference(list(odd))
    # What comes before the first full row is a title.
    odd = {row: line for row, line in odd.items() if row > grid.index[0] and line.strip(f"{separator} \t")}
    if odd and not ragged:
        row, line = next(iter(odd.items()))
        raise UserError(f"{path}, row {row}: {line[:60]!r} does not have {width} cells, as the others do.")
    return pd.concat([grid, pd.DataFrame(dict.fromkeys(names, odd), dtype="str")]).sort_index()


def _dialect(content: bytes) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width.

    Library sniffers take a file with a title or one short row for a single column.
    """
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""), _SAMPLE_ROWS))
    best = (0, ",", 1)
    for separator in _SEPARATORS:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        for width, rows in widths.most_common(1):
            if rows > best[0]:
                best = (rows, separator, width)
    return best[1], best[2]
