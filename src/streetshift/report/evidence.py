"""What an interval lets a sentence claim."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from streetshift.evaluation.bootstrap import mean_interval
from streetshift.evaluation.scores import HIGHER_IS_BETTER
from streetshift.report.wording import METRICS, OwnFiles, counted, interval, introduce, listed, number

# Five cities all agree by chance one time in 16, and their bootstrap interval then excludes zero.
# Six is the fewest whose agreement is rarer than the 5% that the interval promises.
FEWEST_CLUSTERS = 6

Verdict = Literal["better", "worse", "unclear", "too few"]


def higher_is_better(metric: str) -> bool:
    return metric == "spearman" or HIGHER_IS_BETTER[metric]


def verdict(difference: pd.Series, metric: str, clusters: str = "cities") -> Verdict:
    """Of a paired difference with `low`, `high` and its number of clusters."""
    if difference[clusters] < FEWEST_CLUSTERS:
        return "too few"
    if not (difference["low"] > 0 or difference["high"] < 0):
        return "unclear"
    return "better" if (difference["low"] > 0) == higher_is_better(metric) else "worse"


def no_gain(difference: pd.Series, metric: str, clusters: str = "cities") -> bool:
    """Whether the interval shows no gain or, with too few clusters to trust it, the mean shows none."""
    found = verdict(difference, metric, clusters)
    if found == "too few":
        return not difference["mean"] * (1 if higher_is_better(metric) else -1) > 0
    return found != "better"


def turned_about(pairs: pd.DataFrame) -> pd.DataFrame:
    """The same paired differences, of each reference less its method."""
    sides = {"method": "reference", "score": "reference_score", "low": "high"}
    turned = pairs.rename(columns=sides | {second: first for first, second in sides.items()})[pairs.columns]
    return turned.assign(**{name: -turned[name] for name in ("mean", "low", "high")})


def too_few(count: int, question: str, names: tuple[str, str] = ("city", "cities")) -> str:
    return f"With only {counted(count, *names)}, the intervals cannot tell whether {question}."


def against_constant(difference: pd.Series, metric: str, clusters: str = "cities") -> str:
    names = ("city", "cities") if clusters == "cities" else ("spatial block", "spatial blocks")
    ending = {
        "better": ", which the interval supports as a gain.",
        "worse": ", so it is worse than ignoring the images.",
        "unclear": ", which the interval does not show to be a gain.",
        "too few": f". {too_few(int(difference[clusters]), 'that is more than chance', names)}",
    }[verdict(difference, metric, clusters)]
    return f"That differs from a constant guess by {interval(difference, signed=True)}{ending}"


@dataclass(frozen=True)
class Pairing:
    resamples: int = 10_000
    seed: int = 0

    def difference(self, scores: pd.Series, reference: pd.Series) -> pd.Series:
        """`scores` less `reference`, both by city, on the cities that both have."""
        differences = (scores - reference).dropna().sort_index()
        bounds = mean_interval(differences, self.resamples, self.seed)
        return pd.Series({**bounds, "cities": len(differences)}, dtype=object)


def best_first(scores: pd.Series, metric: str) -> pd.Series:
    return scores.dropna().sort_values(ascending=not higher_is_better(metric), kind="stable")


def best_method(scores: pd.DataFrame, metric: str, pairing: Pairing, own: OwnFiles) -> str:
    """`scores` has one row a city and one column a method. A lead counts only if it holds against all."""
    scores, name = scores.dropna(axis=1, how="all"), METRICS[metric]
    if scores.empty:
        return f"No method has a {name} in any city, so none can be called best."
    # A method that missed some cities may have missed the hard ones.
    complete = scores.loc[:, scores.count() == scores.count().max()]
    leader = best_first(complete.mean(), metric).index[0]
    cities = scores[leader].count()
    level = f"{number(scores[leader].mean())} over {counted(cities, 'city', 'cities')}"
    rivals = best_first(scores.drop(columns=leader).mean(), metric).index
    if rivals.empty:
        return f"Only {leader} can be ranked. Its mean {name} is {level}."
    extreme = "highest" if higher_is_better(metric) else "lowest"
    claim = f"The {extreme} mean {name}, {level}, is that of {introduce(leader, own)}."
    if cities < FEWEST_CLUSTERS:
        second = f"Next is {rivals[0]}, with {number(scores[rivals[0]].mean())}."
        return f"{claim} {second} {too_few(cities, 'the lead is more than chance')}"
    leads = {rival: pairing.difference(scores[leader], scores[rival]) for rival in rivals}
    unbeaten = [rival for rival in rivals if verdict(leads[rival], metric) != "better"]
    nearest = (unbeaten or rivals)[0]
    detail = f"Against {nearest}, the difference is {interval(leads[nearest], signed=True)}."
    if unbeaten:
        names = listed(unbeaten, joiner="or")
        return f"{claim} The intervals do not show it to be better than {names}. {detail}"
    return f"{claim} The intervals support its lead over every other method. {detail}"


def worst_cities(scores: pd.Series, metric: str, method: str) -> str:
    """`scores` is by city. At most half of the cities are named, since the rest are the better half."""
    ranked = best_first(scores, metric)
    if len(ranked) < 2:
        return f"With {counted(len(ranked), 'city', 'cities')} scored, there is no ranking of cities."
    worst = ranked.iloc[::-1].head(min(3, len(ranked) // 2))
    named = listed(f"{city} ({number(score)})" for city, score in worst.items())
    best = f"{ranked.index[0]} ({number(ranked.iloc[0])})"
    claim = f"The {METRICS[metric]} of {method} is worst in {named}, and best in {best}."
    return f"{claim} These single scores have no interval."
