"""The scale on which scores were given: as the user declared it, or as the scores suggest."""

import math

import pandas as pd

from streetshift.settings.columns import EVERY_COLUMN, Range, Reading
from streetshift.sources.perception.dimensions import dimension_name
from streetshift.sources.perception.survey import given_column
from streetshift.sources.ranges import Scale, usual_scale

# Means of ratings, and ratings from votes, stay well inside their scale.
_FILLED = 0.25


def declared_range(reading: Reading, dimension: str) -> Range:
    names = {dimension, dimension_name(given_column(reading, dimension) or dimension)}
    own = (ends for name, ends in reading.ranges.items() if dimension_name(name) in names)
    return next(own, reading.ranges.get(EVERY_COLUMN, (None, None)))


def suggest_bounds(scores: pd.Series, declared: Range = (None, None)) -> Scale:
    """An end that is declared stands."""
    low, high = _suggested(float(scores.min()), float(scores.max()))
    return low if declared[0] is None else declared[0], high if declared[1] is None else declared[1]


def _suggested(lowest: float, highest: float) -> Scale:
    """A usual scale that the scores fill, or else round numbers with room for cities yet to come."""
    span = highest - lowest
    scale = (-1, 1) if -1 <= lowest < 0 and highest <= 1 else usual_scale([lowest, highest], _FILLED)
    if scale and span >= _FILLED * (scale[1] - scale[0]):
        return scale
    digits = -math.floor(math.log10(span / 2))
    step, room = 10.0**-digits, span / 4
    low_steps, high_steps = math.floor((lowest - room) / step), math.ceil((highest + room) / step)
    return round(low_steps * step, digits), round(high_steps * step, digits)
