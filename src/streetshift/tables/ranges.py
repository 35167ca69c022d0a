"""The range of an outcome, and labels that are on another scale."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streetshift.errors import UserError
from streetshift.settings.columns import EVERY_COLUMN, Range, Reading
from streetshift.tables.names import given_columns, name_words, normal_name

Floats = NDArray[np.float64]
Scale = tuple[float, float]

_FEWEST_TO_SHOW_A_SCALE = 10
_ENOUGH_TO_SHOW_AN_END = 30
_BOUNDED = re.compile(
    r"score|rating|likert|stars|share|pct|percent\w*|green(ery|view)?|gvi|view|cover"
    r"|(safe|livel|beaut|wealth|boring|depressing|walkab|upperclass|unique|perce)\w*"
)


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


def range_of(reading: Reading, column: str) -> Range:
    """As the user declared it, under the column's own name or the one that it was given for."""
    own, ranges = normal_name(column), reading.ranges
    names = {own, *(role for role, given in given_columns(reading).items() if normal_name(given) == own)}
    declared = (ends for name, ends in ranges.items() if name != EVERY_COLUMN and normal_name(name) in names)
    return next(declared, ranges.get(EVERY_COLUMN, (None, None)))


def usual_scale(values: ArrayLike, filled: float = 0.75) -> Scale | None:
    """The narrowest scale of shares, ratings or percentages that holds the values, if there is one."""
    known = known_values(values)
    for low, high, must_fill in _SCALES if len(known) else ():
        fills = np.ptp(known) >= filled * (high - low)
        if low <= known.min() and known.max() <= high and (fills or not must_fill):
            return low, high
    return None


def outcome_range(values: ArrayLike, declared: Range = (None, None)) -> Scale:
    """What an outcome can be: as declared, or else as its values suggest. An open side is infinite."""
    known = known_values(values)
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


def predicted_range(labels: ArrayLike, name: str, declared: Range = (None, None)) -> Scale:
    """Where a model's outputs are cut. Heights of 3 to 45 fit a scale of 50, and another city's will not.

    So an end past 1 needs a sign: a name for a rating or a percentage, or labels that reach it.
    """
    low, high = outcome_range(labels, declared)
    if declared != (None, None) or not 1 < high < math.inf:
        return low, high
    is_named = "%" in name or any(_BOUNDED.fullmatch(word) for word in name_words(name))
    return (low, high) if is_named or known_values(labels).max() == high else (0.0, math.inf)


def other_scale(labels: ArrayLike, scale: Scale, reference: ArrayLike) -> str | None:
    """Why `labels` seem not to be on `scale`, on which `reference` are; None if they may well be."""
    labels, reference = known_values(labels), known_values(reference)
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
    is_rating = not (labels % 1).any() and labels.min() == 1 and labels.max() <= 7 < scale[1]
    if is_rating and len(labels) >= _ENOUGH_TO_SHOW_AN_END and np.median(reference) > 2:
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
            else (known_values(reference).min(), known_values(reference).max())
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


def known_values(values: ArrayLike) -> Floats:
    numbers = np.asarray(values, dtype=float).ravel()
    return np.asarray(numbers[~np.isnan(numbers)])
