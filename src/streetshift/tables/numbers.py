"""Numbers as people write them, and those that measure nothing: codes for no value, or for classes."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from streetshift.tables.names import name_words
from streetshift.tables.ranges import Floats, known_values

Counts = NDArray[np.intp]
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

# Such as 99, 998, 9999.9 and 88, or the ends of 8, 16 and 32 bits.
_CODE = re.compile(
    r"9[6-9](\.9+)?|99+\d(\.9+)?|([5-8])\3+|(\d)\4{3,}|255|3276[78]|65535|214748364[78]|4294967295"
)
# Among fractions, these stand out too.
_ROUND_CODE = re.compile(r"9|100+")
# No survey or agency uses more codes in one column.
MOST_CODES = 8
# A value that looks like a code is one at this many times the largest other; at half that if it recurs.
_CODE_APART = 4
_RECURS = 3
# No heavy tail leaps this far from one value to the next.
_ANY_VALUE_APART = 1000
_RAREST_SHORT_CODE = 0.001
# So many distinct values show where a column ends.
_MANY = 20

_MOST_CLASSES = 100
_CLASS_WORDS = re.compile(
    r"(class|code|type|kind|cat|category|typology|cluster|zone|zoning|label|lu|lulc|nlcd|clc|lcz|corine)\d*"
    r"|(land|world)(use|cover)\d*"
)
_BESIDE_THE_POINT = re.compile(r"\d+|id|true|truth|pred|predicted|prediction")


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


def missing_value_codes(values: Floats) -> Floats:
    """The distinct values that stand apart as -999 or -1 among shares do, and as a heavy tail does not."""
    if not (values < 0).any() and not (values >= 8).any():
        return values[:0]
    distinct, counts = np.unique(known_values(values), return_counts=True)
    rules = (_written_as_codes, _lone_negatives, _beyond_a_leap, _after_ratings)
    return np.unique(np.concatenate([rule(distinct, counts) for rule in rules]))


def _is_written_as_code(value: float, *, among_fractions: bool = False) -> bool:
    text = f"{abs(value):.10g}"
    return bool(_CODE.fullmatch(text) or (among_fractions and _ROUND_CODE.fullmatch(text)))


def _are_fractions(distinct: Floats) -> bool:
    return len(distinct) >= _MANY and bool((distinct[:: len(distinct) // _MANY] % 1 != 0).mean() >= 0.8)


def _written_as_codes(distinct: Floats, counts: Counts) -> Floats:
    ends = np.unique(np.r_[: MOST_CODES + 1, -MOST_CODES - 1 : 0] % len(distinct))
    ends = ends[np.argsort(-np.abs(distinct[ends]))]
    fractions = _are_fractions(distinct)
    plain = (abs(v) for v in distinct[ends] if not _is_written_as_code(v, among_fractions=fractions))
    largest = next(plain, 0)
    values, times = distinct[ends], counts[ends]
    if not largest:
        # With nothing but zeros to go by, 99 is as likely a share that is rare.
        return np.asarray(values[(values > 100) | (values <= -99)])
    apart = np.abs(values) > np.where(times >= _RECURS, _CODE_APART / 2, _CODE_APART) * largest
    # In a long table of counts, one photo will show 88 birds.
    by_chance = (values > 0) & (values < 999) & (times < _RAREST_SHORT_CODE * counts.sum())
    return np.asarray(values[apart & ~by_chance])


def _lone_negatives(distinct: Floats, counts: Counts) -> Floats:
    """A measure that can be negative has values just below zero too, as fine as those above it."""
    negative, times, rest = distinct[distinct < 0], counts[distinct < 0], distinct[distinct >= 0]
    if not 0 < len(negative) < len(rest):
        return distinct[:0]
    whole = len(negative) <= MOST_CODES and not (negative % 1).any()
    apart = 1 if len(rest) >= _MANY or (whole and len(rest) >= 4) else 3
    if -negative[-1] >= apart * rest[-1]:
        return negative
    if not whole or (len(rest) < 4 and not (rest % 1).any()):
        return distinct[:0]
    written = [value in (-1, -9) or _is_written_as_code(value) for value in negative]
    # Whole numbers that pass through zero have -1 and 0, and thin out from there.
    is_a_run = negative[-1] > -5 and rest[0] == 0 and rest[-1] != 10 and not _are_fractions(rest)
    recur = (times >= _RECURS) & (len(negative) <= len(rest) / 2.5) & (not is_a_run)
    return negative if (written | recur).all() else distinct[:0]


def _beyond_a_leap(distinct: Floats, counts: Counts) -> Floats:
    sizes = np.sort(np.abs(distinct))[max(_MANY, len(distinct) - MOST_CODES) - 1 :]
    leaps = np.flatnonzero(sizes[1:] > _ANY_VALUE_APART * sizes[:-1])
    return distinct[np.abs(distinct) > sizes[leaps[0]]] if len(leaps) else distinct[:0]


def _after_ratings(distinct: Floats, counts: Counts) -> Floats:
    """Surveys write 8 or 9 for no answer. Counts thin out, but a scale ends with a rating in use."""
    ratings, codes = distinct[distinct < 8], distinct[distinct >= 8]
    if len(ratings) < 2 or not len(codes) or codes[-1] != 9 or ratings[0] < 0 or (distinct % 1).any():
        return distinct[:0]
    gap, last = codes[0] - ratings[-1] - 1, counts[len(ratings) - 1]
    in_use = last >= max(5, counts[: len(ratings)].mean() / (10 if ratings[0] else 2))
    is_a_scale = (np.diff(ratings) == 1).all() and in_use
    return codes if is_a_scale and (gap >= 3 or (gap and counts[-1] >= _RECURS)) else distinct[:0]


def are_class_codes(values: ArrayLike, name: str) -> bool:
    """Whether whole numbers name classes: by their column's name, or as a few scattered values that recur."""
    known = known_values(values)
    if not len(known) or (known % 1).any() or len(distinct := np.unique(known)) > _MOST_CLASSES:
        return False
    return _names_classes(name) or (
        len(distinct) <= len(known) / 3 and _are_scattered(distinct[distinct > 0])
    )


def _names_classes(name: str) -> bool:
    """`upper_class` is a perception, and `cars_in_zone` a count."""
    parts = [word for word in name_words(name) if not _BESIDE_THE_POINT.fullmatch(word)]
    if {"upper", "in", "per", "by"}.intersection(parts):
        return False
    return any(_CLASS_WORDS.fullmatch("".join(parts[-last:])) for last in (1, 2))


def _are_scattered(distinct: Floats) -> bool:
    """Codes such as 11, 21 and 41, or 11100 and 12210, have a digit for each level of a legend."""
    if not 3 <= len(distinct) <= _MANY or distinct[0] < 10:
        return False
    if distinct[-1] >= 1000:
        digits = [f"{code:.0f}" for code in distinct]
        return all(re.fullmatch("[1-5][0-5]{4}", code) for code in digits) and bool((distinct % 500).any())
    steps = np.diff(distinct).astype(int)
    step = np.gcd.reduce(steps)
    # Measures come in runs, or in even steps, as bands of noise and speed limits do.
    in_a_run = "1111" in "".join("1" if each == 1 else "0" for each in steps)
    stepped = not (distinct % 5).any() or (step > 1 and step % 10 != 0)
    return bool(np.ptp(distinct) > 2 * len(distinct) and not in_a_run and not stepped)
