"""Two-player TrueSkill with draws (Herbrich, Minka and Graepel 2007), in closed form."""

from math import erfc, exp, pi, sqrt

import numpy as np
from numpy.typing import NDArray

PRIOR_MEAN = 25.0
PRIOR_SD = PRIOR_MEAN / 3
# The noise in one voter's impression of one image.
BETA = PRIOR_SD / 2
# Added before each vote, so that a rating never becomes certain.
TAU = PRIOR_SD / 100

Floats = NDArray[np.float64]

_ROOT_2, _ROOT_2_PI = sqrt(2), sqrt(2 * pi)


def fit_trueskill(
    winners: NDArray[np.intp],
    losers: NDArray[np.intp],
    ties: NDArray[np.bool_],
    count: int,
    draw_margin: float,
) -> tuple[Floats, Floats]:
    """Mean and standard deviation for images 0 to `count` - 1, after the votes in their order."""
    mean, variance = [PRIOR_MEAN] * count, [PRIOR_SD**2] * count
    drift, noise = TAU**2, 2 * BETA**2
    # Each vote needs the one before it, and on single numbers plain floats beat NumPy many times over.
    for winner, loser, tie in zip(winners.tolist(), losers.tolist(), ties.tolist(), strict=True):
        winner_variance, loser_variance = variance[winner] + drift, variance[loser] + drift
        total = noise + winner_variance + loser_variance
        spread = sqrt(total)
        lead, margin = (mean[winner] - mean[loser]) / spread, draw_margin / spread
        shift, shrink = _after_tie(lead, margin) if tie else _after_win(lead - margin)
        mean[winner] += winner_variance / spread * shift
        mean[loser] -= loser_variance / spread * shift
        variance[winner] = winner_variance * (1 - winner_variance / total * shrink)
        variance[loser] = loser_variance * (1 - loser_variance / total * shrink)
    return np.array(mean), np.sqrt(variance)


def _after_win(lead: float) -> tuple[float, float]:
    """The paper's v and w: how truncation moves the mean, and shrinks the variance, of a unit normal."""
    shift = _density(lead) / _below(lead)
    return shift, shift * (shift + lead)


def _after_tie(lead: float, margin: float) -> tuple[float, float]:
    # Working in the lower tail keeps the difference of two probabilities exact.
    upper, lower = margin - abs(lead), -margin - abs(lead)
    mass = _below(upper) - _below(lower)
    shift = (_density(lower) - _density(upper)) / mass
    shrink = shift**2 + (upper * _density(upper) - lower * _density(lower)) / mass
    return (-shift if lead < 0 else shift), shrink


def _density(x: float) -> float:
    return exp(-x * x / 2) / _ROOT_2_PI


def _below(x: float) -> float:
    return erfc(-x / _ROOT_2) / 2
