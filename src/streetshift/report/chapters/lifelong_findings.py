"""What the lifelong study found."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from streetshift.errors import UserError
from streetshift.evaluation.scores import chance_margin
from streetshift.report.chapters.trust import trust_findings
from streetshift.report.document import Finding, Summary, bad_news_first
from streetshift.report.evidence import Pairing, best_method, worst_cities
from streetshift.report.results import Results, where
from streetshift.report.wording import (
    OwnFiles,
    counted,
    deployed_first,
    heading,
    introduce,
    listed,
    number,
    with_spread,
)

_AVERAGE = "(average)"
# Below this Spearman, a ranking accounts for less than a tenth of the variance of people's ranks.
_WEAK = 0.3
_LARGE_FALL = -0.1


def ranked_methods(results: Results) -> pd.DataFrame:
    return results.table("lifelong/methods").sort_values("spearman", ascending=False, kind="stable")


def score_cells(rows: pd.DataFrame, name: str, metrics: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: list(rows[name])} | {heading(x): with_spread(rows, x) for x in metrics})


def deployed_method(results: Results) -> str | None:
    choice = "metrics/lifelong/trust.json"
    return str(results.json(choice)["method"]) if results.has(choice) else None


def lifelong_summary(results: Results, own: OwnFiles) -> Summary:
    methods, deployed = ranked_methods(results), deployed_method(results)
    scores = results.table("lifelong/cities").pivot(index="city", columns="method", values="spearman")
    learners = scores.drop(columns=_references(results), errors="ignore")
    leading = list(_deployment(results, deployed, own)) if deployed else []
    if doubts := " ".join(split_doubts(results.json("metrics/photos/split.json"))):
        leading.append(Finding("Test scores may flatter", doubts, bad=True))
    findings = [
        *bad_news_first(leading),
        Finding(
            "Best method", best_method(scores if learners.empty else learners, "spearman", Pairing(), own)
        ),
        Finding("Not estimable", _not_estimable(results, scores)),
    ]
    headline = score_cells(methods, "method", ["spearman", "bwt", "worst_city"])
    return Summary("Lifelong: perception scores from photos", findings, deployed_first(headline, deployed))


def _references(results: Results) -> list[str]:
    """They may keep every photo, and so are no lifelong learners. In older results, only ours can be one."""
    sizes = results.optional_table("lifelong/sizes")
    return list(sizes.loc[sizes["is_reference"], "method"]) if "is_reference" in sizes else ["joint"]


def split_doubts(split: dict[str, Any]) -> Iterator[str]:
    if cities := split.get("split_at_random"):
        yield f"The split is random in {listed(cities)}, so neighbouring photos can lie on both sides of it."
    if dimensions := split.get("rated_before_split"):
        yield f"The training labels for {listed(dimensions)} use votes on held-out photos."


def _deployment(results: Results, method: str, own: OwnFiles) -> Iterator[Finding]:
    methods, cities, held_out = (results.table(f"lifelong/{x}") for x in ("methods", "cities", "held_out"))
    if method not in set(methods["method"]):
        raise UserError(f"The deployed method, {method}, is not among the results. Run `dvc repro` first.")
    overall = _of_saved_model(methods, method).iloc[0]
    tested = _of_saved_model(cities, method).set_index("city").dropna(subset="spearman")
    verdict = _weakness(tested["spearman"], tested["photos"])
    averaged = overall["seeds"] > 1 and "spearman_saved" not in cities
    text = (
        f"The deployed model has a mean test Spearman of {number(tested['spearman'].mean())} in the cities "
        f"that it learnt.{verdict} Validation photos alone chose {introduce(method, own)}."
    )
    text += f" Its scores are means over {overall['seeds']} seeds, of which one is deployed." * int(averaged)
    yield Finding("Model to deploy", text, bad=bool(verdict), brief=True)
    yield _unseen(_of_saved_model(held_out, method), tested["photos"], method)
    worst = worst_cities(tested["spearman"], "spearman", f"the deployed model ({method})")
    is_weak = len(tested) > 1 and tested["spearman"].min() < _WEAK
    yield Finding("Served worst", f"{worst} {_gap(overall)}".strip(), bad=is_weak)
    yield from _forgetting(overall["bwt"], method)
    yield from trust_findings(results.optional_table("lifelong/trust"))


def _of_saved_model(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """The method's rows, with the deployed seed's own scores in place of the means over seeds."""
    rows = where(table, method=method)
    return rows.assign(**{x.removesuffix("_saved"): rows[x] for x in rows if x.endswith("_saved")})


def _weakness(scores: pd.Series, photos: pd.Series) -> str:
    """Of the mean of cities' Spearmans. A random ranking of n photos has a variance of 1 / (n - 1)."""
    if scores.empty:
        return " No city has enough distinct test labels to judge it."
    if scores.mean() <= 0:
        return " That is no better than ranking the photos at random."
    if scores.mean() < chance_margin(photos):
        return f" On {counted(int(photos.sum()), 'photo')}, a random ranking could score as much."
    return " That is weak: its ranking says little about people's." if scores.mean() < _WEAK else ""


def _gap(method: pd.Series) -> str:
    if not method["gap"] > 0 or pd.isna(method["noise_gap"]):
        return ""
    gap, noise = number(method["gap"]), number(method["noise_gap"])
    text = f"The gap between cities is {gap}, and sampling noise alone would cause about {noise}"
    return f"{text}, so that ranking may be chance." if method["gap"] <= method["noise_gap"] else f"{text}."


def _forgetting(change: float, method: str) -> Iterator[Finding]:
    if pd.notna(change):
        text = (
            f"After learning later cities, the Spearman of the deployed model ({method}) on earlier ones "
            f"changed by {number(change, signed=True)}. This figure has no interval."
        )
        yield Finding("Forgetting", text, bad=change < _LARGE_FALL)


def _unseen(held_out: pd.DataFrame, photos: pd.Series, method: str) -> Finding:
    scores = held_out[held_out["city"] != _AVERAGE].set_index("city")["spearman"].dropna()
    if scores.empty:
        text = "No city was held out and scored, so nothing here shows how the model does in a new one."
        return Finding("Unseen cities", text, brief=True)
    verdict = _weakness(scores, photos.reindex(scores.index))
    text = (
        f"Trained without {listed(scores.index)}, the deployed method ({method}) scored a Spearman of "
        f"{number(scores.mean())} there.{verdict}"
    )
    return Finding("Unseen cities", text, bad=bool(verdict), brief=True)


def _not_estimable(results: Results, scores: pd.DataFrame) -> str:
    notes = []
    if left_out := results.json("metrics/photos/split.json")["cities_left_out"]:
        notes.append(f"Left out, for the reasons under Data: {listed(left_out)}.")
    if len(unranked := scores.index[scores.isna().all(axis=1)]):
        notes.append(f"Too few distinct test labels to rank: {listed(unranked)}.")
    if len(scores) == 1:
        notes.append("One city gives no forgetting and no gap.")
    if results.table("lifelong/deciles").empty:
        notes.append("Error by socio-economic decile: the photos have no indicator.")
    return " ".join(notes) or "Nothing: every planned score exists."
