"""Delimited text to grids of cells, a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.tables import limits

# Counted from 1, in rising order.
RowNumbers = NDArray[np.intp]

_SCAN_BYTES = 2**19
_FEED, _RETURN = b"\n\r"
# What spreadsheets save text in. Among all the encodings there are, a few names are too little to go by.
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030", "big5hkscs", "cp932", "cp949", "cp874"),
    *(f"cp{page}" for page in range(1250, 1257)),
]
# The csv module takes no longer cell, and its limit belongs to the whole process.
_LONGEST_CELL = csv.field_size_limit()
_NOT_ASCII_CELL = re.compile(rb'[^,;\t\r\n"\x80-\xff]{0,40}[\x80-\xff][^,;\t\r\n"]*')
# On a tie the comma comes last, since it is also a decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 2**16
_SAMPLES_SEARCHED = 2**10
# Small enough to be parsed in the processor's cache. No row may be longer.
_BLOCK_BYTES = 2**20


class DelimitedFile:
    """A row of another width is an error, or with `ragged` a row whose every cell is the line's text."""

    def __init__(self, path: Path, *, ragged: bool) -> None:
        self.path, self._ragged = path, ragged
        self._encoding = _encoding(path)
        with path.open(encoding=self._encoding, errors="replace", newline="") as text:
            lines = list(islice(iter(partial(text.readline, _BLOCK_BYTES), ""), _SAMPLE_LINES))
        self._is_blank = len(lines) < _SAMPLE_LINES and not "".join(lines).strip("\ufeff \t\r\n")
        self.separator, self.width = _dialect(lines)
        self.odd_header = _odd_header(_rows(lines, self.separator), self.width)
        sampled = len("".join(lines).encode(self._encoding, errors="replace"))
        self._estimated_rows = path.stat().st_size * len(lines) // max(sampled, 1)
        # Known once the file has been parsed to its end.
        self._rows: int | None = None

    def check_size(self, *, whole: bool) -> None:
        """Lines are counted only where the first ones suggest that there are too many."""
        limits.check_shape(self.path, 0, self.width)
        most = min(limits.MAX_ROWS, limits.MAX_CELLS // self.width) if whole else limits.MAX_ROWS
        if self._estimated_rows > most * 0.8:
            lines = -1
            with self.path.open("rb") as stream:
                for block in iter(partial(stream.read, _BLOCK_BYTES), b""):
                    lines += block.count(b"\n")
                    limits.check_shape(self.path, lines, self.width, whole=whole)

    def grids(
        self, columns: Sequence[int], cells_at_once: int, wanted: RowNumbers | None
    ) -> Iterator[pd.DataFrame]:
        """Text under the columns' positions. The index counts the file's rows from 1, less empty lines."""
        if wanted is None or not self._is_row_a_line():
            yield from self._all_grids(columns, cells_at_once)
            return
        for numbers, text in pick_lines(self.path, wanted, cells_at_once // len(columns)):
            yield _grid(self._parser(text, list(map(str, columns)), None).read_all(), numbers, columns)

    def _is_row_a_line(self) -> bool:
        """An empty line, or a line break inside a cell, makes more lines than rows."""
        if self._rows is None or self._ragged or self._encoding.startswith("utf-16"):
            return False
        return count_lines(self.path) == self._rows

    def _all_grids(self, columns: Sequence[int], cells_at_once: int) -> Iterator[pd.DataFrame]:
        odd: dict[int, str] = {}
        done, started = 0, False
        for block in self._blocks(columns, cells_at_once, odd):
            numbers = pd.RangeIndex(done + 1, done + 1 + block.num_rows + len(odd))
            numbers = (numbers[~numbers.isin(list(odd))] if odd else numbers)[: block.num_rows]
            if not started:
                # What comes before the first full row is a title.
                for row in [row for row in odd if row < numbers[0]]:
                    del odd[row]
            done, started = int(numbers[-1]), True
            grid = _grid(block, numbers, columns)
            # The parser may be ahead of this block.
            if len(junk := self._junk({row: odd.pop(row) for row in list(odd) if row < done}, columns)):
                grid = pd.concat([grid, junk]).sort_index()
            yield grid
        self._rows = max([done, *odd])
        if started and len(junk := self._junk(odd, columns)):
            yield junk

    def _blocks(self, columns: Sequence[int], cells_at_once: int, odd: dict[int, str]) -> Iterator[pa.Table]:
        """The rows of the usual width. The others go into `odd`."""

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            odd[row.number] = row.text
            return "skip"

        if self._is_blank:
            return
        last_column = str(self.width - 1)
        # An open quotation mark in the last column would swallow the rows below it unnoticed.
        read = list(dict.fromkeys([*map(str, columns), last_column]))
        held: list[pa.RecordBatch] = []
        last = ""
        for batch in filter(len, self._parser(self.path, read, set_aside)):
            held.append(batch)
            last = batch[last_column][-1].as_py() or ""
            if sum(map(len, held)) * len(read) >= cells_at_once:
                yield pa.Table.from_batches(held)
                held = []
        if "\n" in last and not self._ending().endswith('"'):
            raise UserError(f"{self.path}: the quotation mark before {last[:30]!r} is never closed.")
        if held:
            yield pa.Table.from_batches(held)

    def _parser(
        self,
        text: Path | pa.Buffer,
        read: list[str],
        on_odd_row: Callable[[pyarrow.csv.InvalidRow], str] | None,
    ) -> pyarrow.csv.CSVStreamingReader:
        names = [str(column) for column in range(self.width)]
        return pyarrow.csv.open_csv(
            text,
            # Row numbers are known only to a single thread.
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=_BLOCK_BYTES, encoding=self._encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_odd_row
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=read,
                column_types=dict.fromkeys(read, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _junk(self, odd: dict[int, str], columns: Sequence[int]) -> pd.DataFrame:
        odd = {row: line for row, line in odd.items() if line.strip(f"{self.separator} \t")}
        for row, line in odd.items():
            if "\n" in line.strip() and line.count('"') % 2:
                raise UserError(f"{self.path}, row {row}: a quotation mark is never closed.")
            if not self._ragged:
                raise UserError(
                    f"{self.path}, row {row}: {line[:60]!r} does not have {self.width} cells like the rest."
                )
        return pd.DataFrame(dict.fromkeys(columns, odd) if odd else None, dtype="str")

    def _ending(self) -> str:
        with self.path.open("rb") as stream:
            stream.seek(max(0, self.path.stat().st_size - _SAMPLE_BYTES))
            return stream.read().rstrip(b"\0 \t\r\n")[-1:].decode("latin-1")


def places_among(wanted: RowNumbers, first: int, rows: int) -> NDArray[np.intp]:
    """Where the wanted rows lie in a stretch of `rows` that starts with the row numbered `first`."""
    start, stop = np.searchsorted(wanted, [first, first + rows])
    return wanted[start:stop] - first


def count_lines(path: Path) -> int | None:
    """None if a carriage return alone ends a line, since `pick_lines` would not see that."""
    lines = 0
    for block in _line_blocks(path):
        text = np.frombuffer(block, np.uint8)
        if _RETURN in block and ((text[:-1] == _RETURN) & (text[1:] != _FEED)).any():
            return None
        lines += int(np.count_nonzero(text == _FEED))
    return lines


def pick_lines(path: Path, wanted: RowNumbers, at_once: int) -> Iterator[tuple[RowNumbers, pa.Buffer]]:
    """The wanted lines' numbers and their text, about `at_once` at a time."""
    held: list[pa.Array] = []
    first, given, picked = 1, 0, 0
    for block in _line_blocks(path):
        bounds = np.append(0, np.flatnonzero(np.frombuffer(block, np.uint8) == _FEED) + 1)
        lines = pa.Array.from_buffers(
            pa.large_binary(), len(bounds) - 1, [None, *map(pa.py_buffer, (bounds, block))]
        )
        held.append(lines.take(places_among(wanted, first, len(lines))))
        first, picked = first + len(lines), picked + len(held[-1])
        if picked - given >= at_once or picked == len(wanted) > given:
            yield wanted[given:picked], pa.concat_arrays(held).buffers()[2]
            held, given = [], picked


def _line_blocks(path: Path) -> Iterator[bytes]:
    """Whole lines, each with its line feed."""
    with path.open("rb") as stream:
        while block := stream.read(_SCAN_BYTES) + stream.readline():
            yield block if block.endswith(b"\n") else block + b"\n"


def _grid(block: pa.Table, numbers: pd.Index | RowNumbers, columns: Sequence[int]) -> pd.DataFrame:
    cells = {column: pd.array(block[str(column)], dtype="str", copy=False) for column in columns}
    return pd.DataFrame(cells, index=numbers, copy=False)


def _encoding(path: Path) -> str:
    """Judged on the first stretch that is not plain ASCII, which may be far down."""
    with path.open("rb") as stream:
        stretches = iter(lambda: stream.read(_SAMPLE_BYTES) + stream.readline(_BLOCK_BYTES), b"")
        first = next(stretches, b"")
        sample = (
            first
            if not first.isascii()
            else next((more for more in islice(stretches, _SAMPLES_SEARCHED) if not more.isascii()), first)
        )
    # The library judges language, and ids and numbers would drown the few words.
    words = sample if b"\0" in sample else b" ".join(dict.fromkeys(_NOT_ASCII_CELL.findall(sample)))
    encoding = chardet.detect(words, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise UserError(f"{path} is not text. Save it as UTF-8 CSV.")
    # Arrow reads UTF-8, with or without its mark, directly under this name alone.
    return "utf8" if encoding.startswith("utf-8") else encoding


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    """For a look at the file's layout, so very long cells are cut short."""
    if len(text := "".join(lines)) > _LONGEST_CELL:
        text = re.sub(r'"[^"]*"', lambda cell: cell[0] if len(cell[0]) < _LONGEST_CELL // 8 else '"x"', text)
        text = re.sub(rf"([^{re.escape(separator)}\r\n]+)", lambda cell: _shortened(cell[0]), text)
    return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))


def _shortened(cell: str) -> str:
    """An odd quotation mark still opens or closes its cell."""
    return cell if len(cell) < 1000 else cell[0] + '"' * (cell[1:].count('"') % 2)


def _odd_header(rows: list[list[str]], width: int) -> list[str] | None:
    """A name for each column, if the header is one cell off the rows' width and would pass for a title."""
    first = next((number for number, row in enumerate(rows) if len(row) == width), 0)
    if not first or not any(re.fullmatch(r"-?[\d.,]+", cell.strip()) for cell in rows[first]):
        return None
    header, ends_empty = rows[first - 1], not any(row[-1] for row in rows[first:] if row)
    if len(header) == width + 1 and not header[-1]:
        return header[:-1]
    if len(header) == width - 1 > 1:
        # Each row ends with a separator, or starts with its name, as R writes them.
        return [*header, ""] if ends_empty else ["", *header]
    return None


def _dialect(lines: list[str]) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width.

    Library sniffers take a file with a title or one short row for a single column.
    """
    best = (0, ",", 1)
    for separator in _SEPARATORS:
        widths = Counter(len(row) for row in _rows(lines, separator) if len(row) > 1)
        for width, rows in widths.most_common(1):
            if rows > best[0]:
                best = (rows, separator, width)
    return best[1], best[2]
