"""Votes to scores with uncertainty, by TrueSkill (Herbrich, Minka and Graepel 2007) or Bradley-Terry."""

from functools import partial
from math import erfc, exp, pi, sqrt

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.special import expit, log_expit

from streetshift.datasets.surveys.collection import UNKNOWN_WORD, sd_column
from streetshift.datasets.surveys.votes import example_outcomes
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.photos import Ratings

PRIOR_MEAN = 25.0
PRIOR_SD = PRIOR_MEAN / 3
# The noise in one voter's impression of one image.
BETA = PRIOR_SD / 2
# Added before each vote, so that a rating never becomes certain.
TAU = PRIOR_SD / 100
# The logistic curve of 1.702 x is within 0.01 of the normal one of x. With this many points to a unit of
# log-odds, a lead means the same chance of winning under both methods, and one set of bounds serves both.
POINTS_PER_LOG_ODDS = sqrt(2) * BETA / 1.702
# Three prior standard deviations either side of the prior mean.
RATING_BOUNDS = (0.0, 2 * PRIOR_MEAN)

Floats = NDArray[np.float64]

_PRIOR_PRECISION = (POINTS_PER_LOG_ODDS / PRIOR_SD) ** 2
_ROOT_2, _ROOT_2_PI = sqrt(2), sqrt(2 * pi)
_MOST_WORDS_SHOWN = 20


def votes_column(dimension: str) -> str:
    return f"{dimension}_votes"


def rate_votes(votes: pd.DataFrame, settings: Ratings, pools: pd.Series | None = None) -> pd.DataFrame:
    """By `image_id`: `<dimension>`, `<dimension>_sd` and `<dimension>_votes`.

    `votes` has `left`, `right`, `dimension` and `outcome`, in the order cast. `pools` labels sets of
    votes that share no image; each is fitted alone, so that one cannot touch another even by rounding.
    """
    groups = votes.groupby([votes["dimension"], np.zeros(len(votes)) if pools is None else pools])
    jobs = (group for _, group in groups)
    fits = run_jobs(partial(_rate_pool, settings=settings), jobs, "Rating", workers=1, total=groups.ngroups)
    columns = {}
    for dimension, rated in pd.concat(fits).groupby("dimension"):
        enough = rated["votes"] >= settings.min_votes
        columns[dimension] = rated["score"].where(enough)
        columns[sd_column(dimension)] = rated["sd"].where(enough)
        columns[votes_column(dimension)] = rated["votes"]
    scores = pd.DataFrame(columns).sort_index().rename_axis("image_id")
    counts = [votes_column(dimension) for dimension in votes["dimension"].unique()]
    return scores.fillna(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, int))


def _rate_pool(votes: pd.DataFrame, settings: Ratings) -> pd.DataFrame:
    codes, ids = pd.factorize(pd.concat([votes["left"], votes["right"]]), sort=True)
    left, right = np.split(codes, 2)
    right_won, ties = ((votes["outcome"] == outcome).to_numpy() for outcome in ("right", "equal"))
    winners, losers = np.where(right_won, right, left), np.where(right_won, left, right)
    if settings.method == "trueskill":
        score, sd = fit_trueskill(winners, losers, ties, len(ids), settings.draw_margin)
    else:
        score, sd = fit_bradley_terry(winners, losers, ties, len(ids))
    columns = {"dimension": votes["dimension"].iloc[0], "score": score, "sd": sd, "votes": np.bincount(codes)}
    return pd.DataFrame(columns, index=ids)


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


def count_junk(votes: pd.DataFrame) -> dict[str, int]:
    return {reason: int(count) for reason, count in votes["reason"].value_counts().sort_index().items()}


def list_junk(votes: pd.DataFrame) -> pd.DataFrame:
    return votes.loc[votes["reason"].notna(), ["file", "row", "reason"]].sort_values(["file", "row"])


def describe_votes(votes: pd.DataFrame) -> str:
    junk = count_junk(votes)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in junk.items())
    usable = f"{len(votes) - sum(junk.values()):,} usable votes"
    if not junk:
        return usable
    return f"{usable}; {sum(junk.values()):,} junk rows ({reasons}){_describe_unknown_words(votes)}"


def _describe_unknown_words(votes: pd.DataFrame) -> str:
    if UNKNOWN_WORD not in votes or (counts := votes[UNKNOWN_WORD].value_counts()).empty:
        return ""
    shown = [f"{str(word)[:40]!r} ({count:,})" for word, count in counts.head(_MOST_WORDS_SHOWN).items()]
    more = f" and {len(counts) - len(shown):,} more" if len(counts) > len(shown) else ""
    example = example_outcomes(counts)
    return f". Not understood: {', '.join(shown)}{more}. Say what a word means, as in {example}"
