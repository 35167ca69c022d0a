"""Pairwise votes to scores with uncertainty."""

from functools import partial

import numpy as np
import pandas as pd

from streetshift.lifelong.data.bradley_terry import fit_bradley_terry
from streetshift.lifelong.data.trueskill import PRIOR_MEAN, fit_trueskill
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.photos import Ratings
from streetshift.sources.perception.collection import UNKNOWN_WORD
from streetshift.sources.perception.dimensions import sd_column
from streetshift.sources.perception.votes import example_outcomes

# Three prior standard deviations either side of the prior mean.
RATING_BOUNDS = (0.0, 2 * PRIOR_MEAN)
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
