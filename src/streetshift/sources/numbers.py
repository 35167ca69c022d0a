"""Numbers as people write them: either decimal mark, grouped thousands, percent and currency signs."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Floats = np.typing.NDArray[np.float64]
DecimalMark = Literal[".", ","]
# Raises an error that names the first of the marked rows, if any is marked, and the cause.
Refuse = Callable[[pd.Series, str], None]

_NUMBER = r"[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?"
_SPELLINGS: dict[DecimalMark, str] = {
    ".": _NUMBER.format(mark=r"\.", group=","),
    ",": _NUMBER.format(mark=",", group=r"\."),
}
_SIGN = r"[%$€£¥₹₩₽₺₦฿]"
_UNIT = rf" *(?:(?i:r|us)\$|{_SIGN}) *"
_EITHER_WAY = r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*"


def look_like_numbers(labels: pd.Series) -> bool:
    """True if most are, so that one typo gives an error and not a column of text."""
    return bool(_bare(labels).str.fullmatch("|".join(_SPELLINGS.values())).mean() >= 0.5)


class NumberReader:
    """Reads every batch of one file alike. `first_rows` show how the file writes its decimals."""

    def __init__(self, first_rows: pd.DataFrame, separator: str | None) -> None:
        self._first_rows, self._separator = first_rows, separator
        # The mark that each column has been read with so far.
        self._marks_read: dict[str, DecimalMark] = {}

    def read_plain(self, column: str, text: pd.Series) -> Floats | None:
        """None unless every value is written as programs write numbers, and can mean nothing else."""
        # 1.234 is a thousand and more in a file that writes decimal commas.
        if "," in self._marks or self._marks_read.get(column) == "," or self._may_be_thousands(column, text):
            return None
        with suppress(pa.ArrowInvalid):
            numbers = np.asarray(pc.cast(pa.array(text.array), pa.float64()).to_numpy(zero_copy_only=False))
            if column not in self._marks_read and (np.abs(numbers) > np.floor(np.abs(numbers))).any():
                self._marks_read[column] = "."
            return numbers
        return None

    def read(self, column: str, labels: pd.Series, refuse: Refuse) -> Floats:
        values = _bare(labels)
        fits = {mark: values.str.fullmatch(rule) | values.isna() for mark, rule in _SPELLINGS.items()}
        refuse(~(fits["."] | fits[","]), "is not a number. Correct it, or leave it empty.")
        marks = [mark for mark, fit in fits.items() if fit.all()]
        if (earlier := self._marks_read.get(column)) or not marks:
            marks = [earlier or max(fits, key=lambda mark: fits[mark].sum())]
            refuse(~fits[marks[0]], "has another decimal mark than the rest of its column.")
        unsure = self._may_be_thousands(column, values)
        if len(marks) == 2 and len(self._marks) == 1 and not unsure:
            marks = list(self._marks)
        elif len(marks) == 2:
            ambiguous = values.str.contains("[.,]" if self._marks or unsure else ",")
            refuse(ambiguous, "may hold decimals or thousands. Save it without separators, or as xlsx.")
        if values.str.contains("[.,]").any():
            self._marks_read[column] = marks[0]
        values = values.str.replace("," if marks[0] == "." else ".", "").str.replace(",", ".")
        numbers = np.asarray(values.astype("double[pyarrow]").astype(float))
        _require_one_unit(labels, numbers, refuse)
        return numbers

    def _may_be_thousands(self, column: str, text: pd.Series) -> bool:
        """Spreadsheets separate by semicolons where the comma is the decimal mark, and the point groups."""
        if self._separator in (",", None) or "," in self._marks or column in self._marks_read:
            return False
        pointed = text.str.contains(".", regex=False)
        if not pointed.any() or not text[pointed].str.fullmatch(_EITHER_WAY).all():
            return False
        # A program that writes three decimals writes them for every number, and 950 is no neighbour of 1.2.
        beside_hundreds = text[~pointed].str.fullmatch(r"\s*\d{3}\s*").any()
        return bool(beside_hundreds or (self._separator == ";" and not self._marks))

    @cached_property
    def _marks(self) -> set[DecimalMark]:
        """The marks of the values in the first rows that can be read in only one way."""
        cells = pd.Series(self._first_rows.head(200).select_dtypes("str").to_numpy().ravel(), dtype="str")
        sample = _bare(cells.str.strip())
        point, comma = (sample.str.fullmatch(rule) for rule in _SPELLINGS.values())
        proof: dict[DecimalMark, pd.Series] = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, found in proof.items() if found.any()}


def _bare(labels: pd.Series) -> pd.Series:
    if not labels.dropna().str.isascii().all():
        # Full-width digits, and the spaces that do not break.
        labels = labels.str.normalize("NFKC").str.replace("\u2212", "-")
    values = labels.str.lower().replace({"true": "1", "false": "0"})
    values = values.str.replace(rf"^([+-]?){_UNIT}|{_UNIT}$", r"\1", regex=True)
    return values.str.replace("[ '\u2019](\\d{3})", r"\1", regex=True)


def _require_one_unit(labels: pd.Series, numbers: Floats, refuse: Refuse) -> None:
    if not (signed := labels.str.contains(_SIGN)).any():
        return
    signs = labels[signed].str.replace(rf".*({_SIGN}).*", r"\1", regex=True)
    refuse(signs != signs.iloc[0], f"is not in {signs.iloc[0]}, as the rows above it are. Use one unit.")
    if signs.iloc[0] == "%":
        fractions = ~signed & (numbers > 0) & (numbers <= 1)
        refuse(fractions, "may be a fraction, beside percentages. Write the whole column one way.")
