"""Bradley-Terry ratings with a Gaussian prior, on TrueSkill's scale."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.special import expit, log_expit

from streetshift.lifelong.data.trueskill import BETA, PRIOR_MEAN, PRIOR_SD, Floats

# The logistic curve of 1.702 x is within 0.01 of the normal one of x. With this many points to a unit of
# log-odds, a lead means the same chance of winning under both methods, and one set of bounds serves both.
POINTS_PER_LOG_ODDS = sqrt(2) * BETA / 1.702
_PRIOR_PRECISION = (POINTS_PER_LOG_ODDS / PRIOR_SD) ** 2


def fit_bradley_terry(
    winners: NDArray[np.intp], losers: NDArray[np.intp], ties: NDArray[np.bool_], count: int
) -> tuple[Floats, Floats]:
    """The posterior mode, and the standard deviation of each rating given the others.

    A tie is half a win for each side. The prior keeps an unbeaten image's rating finite.
    """
    credit = np.concatenate([np.where(ties, 0.5, 1.0), np.full(ties.sum(), 0.5)])
    pairs = np.concatenate([winners, losers[ties]]), np.concatenate([losers, winners[ties]])
    # Summing sorts the pairs too, so that not even rounding depends on the order of the votes.
    wins = coo_array((credit, pairs), shape=(count, count))
    wins.sum_duplicates()
    first, second = wins.coords

    def net(by_pair: Floats) -> Floats:
        return np.asarray(np.bincount(first, by_pair, count) - np.bincount(second, by_pair, count))

    def loss(strength: Floats) -> tuple[float, Floats]:
        lead = strength[first] - strength[second]
        value = _PRIOR_PRECISION / 2 * np.square(strength).sum() - (wins.data * log_expit(lead)).sum()
        return value, _PRIOR_PRECISION * strength - net(wins.data * expit(-lead))

    def hessian(strength: Floats) -> csr_array:
        chance = expit(strength[first] - strength[second])
        between = csr_array((wins.data * chance * (1 - chance), (first, second)), shape=(count, count))
        between = between + between.T
        return diags_array(between.sum(axis=1) + _PRIOR_PRECISION).tocsr() - between

    strength = minimize(loss, np.zeros(count), jac=True, hess=hessian, method="Newton-CG", tol=1e-10).x
    sd = 1 / np.sqrt(hessian(strength).diagonal())
    return PRIOR_MEAN + POINTS_PER_LOG_ODDS * strength, POINTS_PER_LOG_ODDS * sd
