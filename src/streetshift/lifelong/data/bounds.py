"""Guessing the scale on which scores were given."""

import math

import pandas as pd

_USUAL_SCALES = ((0, 1), (-1, 1), (0, 5), (0, 10), (0, 50), (0, 100))


def suggest_bounds(scores: pd.Series) -> tuple[float, float]:
    """A usual scale that the scores fill, or else round numbers with room for cities yet to come."""
    lowest, highest = float(scores.min()), float(scores.max())
    span = highest - lowest
    for low, high in _USUAL_SCALES:
        if low <= lowest and highest <= high and span >= (high - low) / 4:
            return low, high
    digits = -math.floor(math.log10(span / 2))
    step, room = 10.0**-digits, span / 4
    low_steps, high_steps = math.floor((lowest - room) / step), math.ceil((highest + room) / step)
    return round(low_steps * step, digits), round(high_steps * step, digits)
