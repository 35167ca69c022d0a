"""What a column's numbers are: measures within a range, codes for no value, or codes for classes."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streetshift.errors import UserError
from streetshift.settings.columns import Range
from streetshift.sources.names import name_words

Floats = NDArray[np.float64]
Scale = tuple[float, float]

# Such as 99, 998, 9999.9 and 888, or the ends of 8, 16 and 32 bits.
_CODE = re.compile(r"9+[6-9](\.9+)?|([78])\2+|(\d)\3{3,}|255|3276[78]|65535|214748364[78]|4294967295")
# A value that looks like a code is one if it is this many times the largest that does not.
_CODE_APART = 4
# No heavy tail leaps this far from one value to the next.
_ANY_VALUE_APART = 1000
_RAREST_SHORT_CODE = 0.001
# So many distinct values show where a column ends.
_MANY = 20
_FEWEST_TO_SHOW_A_SCALE = 10
_ENOUGH_TO_SHOW_AN_END = 30
_MOST_CLASSES = 100
_NAMES_CLASSES = re.compile(
    r"((?<!upper)class|code|type|kind|category|typology|cluster|zone|zoning|land(use|cover)|lulc|nlcd|clc|lcz)\d*$"
)


def missing_value_codes(values: Floats) -> Floats:
    """The distinct values that stand apart as -999 or -1 among shares do, and as a heavy tail does not."""
    if not (values < 0).any() and not (values >= 9).any():
        return values[:0]
    distinct = np.unique(values[~np.isnan(values)])
    found = [_written_as_codes(distinct, values), _lone_negatives(distinct), _beyond_a_leap(distinct)]
    return np.unique(np.concatenate([*found, _nines_among_ratings(distinct, values)]))


def _written_as_codes(distinct: Floats, values: Floats) -> Floats:
    by_size = distinct[np.argsort(-np.abs(distinct))]
    first_plain = next(
        (place for place, value in enumerate(by_size) if not _CODE.fullmatch(f"{abs(value):.10g}")), None
    )
    if first_plain is None:
        return distinct[:0]
    # Beside zeros alone, 99 is as likely a share that is rare.
    reach = _CODE_APART * abs(by_size[first_plain]) or 100
    apart = by_size[np.abs(by_size) > reach]
    # In a long table of counts, one photo will show 88 birds.
    return np.array([v for v in apart if not 0 < v < 999 or (values == v).mean() >= _RAREST_SHORT_CODE])


def _lone_negatives(distinct: Floats) -> Floats:
    """A measure that can be negative has values just below zero too."""
    negative, rest = distinct[distinct < 0], distinct[distinct >= 0]
    if not 0 < len(negative) < len(rest):
        return distinct[:0]
    whole = not (negative % 1).any()
    is_a_measure = len(rest) >= 4 or (rest % 1).any()
    sole_code = len(negative) == 1 and re.fullmatch("-(1|9+)", f"{negative[0]:.10g}")
    apart = 1 if len(rest) >= _MANY or (whole and len(rest) >= 4) else 3
    return negative if (sole_code and is_a_measure) or -negative[-1] >= apart * rest[-1] else distinct[:0]


def _beyond_a_leap(distinct: Floats) -> Floats:
    sizes = np.sort(np.abs(distinct))[max(_MANY, len(distinct) // 2) - 1 :]
    leaps = np.flatnonzero(sizes[1:] > _ANY_VALUE_APART * sizes[:-1])
    return distinct[np.abs(distinct) > sizes[leaps[0]]] if len(leaps) else distinct[:0]


def _nines_among_ratings(distinct: Floats, values: Floats) -> Floats:
    """Surveys that rate from 1 to 5 write 9 for no answer."""
    is_survey = np.array_equal(distinct, [1, 2, 3, 4, 5, 9]) and (values == 9).sum() > 2
    return distinct[-1:] if is_survey else distinct[:0]


def are_class_codes(values: ArrayLike, name: str) -> bool:
    """Whether whole numbers name classes: by their column's name, or as a few scattered values that recur."""
    known = _known(values)
    if not len(known) or (known % 1).any() or len(distinct := np.unique(known)) > _MOST_CLASSES:
        return False
    parts = [word for word in name_words(name) if word not in ("id", "true", "pred", "predicted", "truth")]
    if _NAMES_CLASSES.search("".join(parts)):
        return True
    # Ratings and counts are consecutive, and limits and rounded shares go in fives.
    scattered = np.ptp(distinct) > 2 * len(distinct) and (distinct % 5).any()
    few = 3 <= len(distinct) <= min(_MANY, len(known) / 3)
    return bool(few and scattered and distinct[0] >= 10 and distinct[-1] < 1000)


class _Usual(NamedTuple):
    low: float
    high: float
    # Values that merely fit such a scale are as likely the lower part of the next one.
    must_fill: bool


_SCALES = (
    _Usual(0, 1, must_fill=False),
    _Usual(1, 5, must_fill=True),
    _Usual(0, 5, must_fill=True),
    _Usual(0, 10, must_fill=False),
    _Usual(0, 50, must_fill=True),
    _Usual(0, 100, must_fill=False),
)


def usual_scale(values: ArrayLike, filled: float = 0.75) -> Scale | None:
    """The narrowest scale of shares, ratings or percentages that holds the values, if there is one."""
    known = _known(values)
    for low, high, must_fill in _SCALES if len(known) else ():
        fills = np.ptp(known) >= filled * (high - low)
        if low <= known.min() and known.max() <= high and (fills or not must_fill):
            return low, high
    return None


def outcome_range(values: ArrayLike, declared: Range = (None, None)) -> Scale:
    """What an outcome can be: as declared, or else as its values suggest. An open side is infinite."""
    known = _known(values)
    low, high = (0.0 if len(known) and known.min() >= 0 else -math.inf), math.inf
    # Whole numbers from zero that stop short of a scale's end are counts, and have no end.
    is_count = len(known) and known.min() == 0 and not (known % 1).any()
    if (scale := usual_scale(known)) and not (is_count and known.max() < scale[1]):
        low, high = scale
    if declared == (None, None):
        return float(low), float(high)
    return (
        min(low, 0.0) if declared[0] is None else declared[0],
        math.inf if declared[1] is None else declared[1],
    )


def other_scale(labels: ArrayLike, scale: Scale, reference: ArrayLike) -> str | None:
    """Why `labels` seem not to be on `scale`, on which `reference` are; None if they may well be."""
    labels, reference = _known(labels), _known(reference)
    if not len(labels):
        return None
    found = f"run from {labels.min():g} to {labels.max():g}"
    if ((labels < scale[0]) | (labels > scale[1])).mean() > 0.1:
        return found
    if len(labels) < _FEWEST_TO_SHOW_A_SCALE or not len(reference):
        return None
    # Ratings of 1 to 5 fit inside 0 to 10, and shares inside percentages.
    # Means over raters are narrow, and many labels out of 10 are hardly ever all this low.
    wide = np.ptp(labels) >= (2 if len(labels) < _ENOUGH_TO_SHOW_AN_END else 0.5)
    if labels.min() >= 1 and labels.max() <= 5 < scale[1] and wide and np.median(reference) > 2:
        return found
    for top in (1, 5, 10):
        if labels.max() <= top < scale[1] and (reference > top).mean() > 0.5:
            return found
    # And percentages dwarf a measure that has no upper end.
    spread = np.ptp(reference)
    beyond = (labels > reference.max() + spread) | (labels < reference.min() - spread)
    return found if spread and beyond.mean() > 0.5 else None


def require_scale(labels: ArrayLike, scale: Scale, reference: ArrayLike, subject: str, theirs: str) -> None:
    """`subject` names the labels, and `theirs` what is on `scale`, such as "the model's"."""
    if found := other_scale(labels, scale, reference):
        shown = (
            scale
            if math.isfinite(scale[1] - scale[0])
            else (_known(reference).min(), _known(reference).max())
        )
        raise UserError(
            f"{subject} {found}, and {theirs} from {shown[0]:g} to {shown[1]:g}. "
            "Say what scale they are on, with --scale LOWEST HIGHEST."
        )


def rescaled(values: ArrayLike, given: Scale, wanted: Scale) -> Floats:
    """Values on the scale `given`, as they would be on `wanted`. A measure without ends keeps its unit."""
    numbers = np.array(values, dtype=np.float64)
    if not given[0] < given[1]:
        raise UserError(f"--scale takes the lowest and then the highest, not {given[0]:g} and {given[1]:g}.")
    if len(outside := numbers[(numbers < given[0]) | (numbers > given[1])]):
        raise UserError(f"{outside[0]:g} lies outside --scale {given[0]:g} {given[1]:g}.")
    if not math.isfinite(wanted[1] - wanted[0]):
        return numbers
    return np.asarray(np.interp(numbers, given, wanted))


def _known(values: ArrayLike) -> Floats:
    numbers = np.asarray(values, dtype=float).ravel()
    return np.asarray(numbers[~np.isnan(numbers)])
