"""What the lifelong study found."""

import pandas as pd

from streetshift.report.document import Finding, Summary
from streetshift.report.evidence import Pairing, best_first, best_method, worst_cities
from streetshift.report.findings.trust import trust_findings
from streetshift.report.glossary import introduce
from streetshift.report.results import Results
from streetshift.report.wording import heading, listed, number, with_spread

# It keeps every photo, so it is a reference and not a lifelong learner.
REFERENCE = "joint"
AVERAGE = "(average)"


def ranked_methods(results: Results) -> pd.DataFrame:
    return results.table("lifelong/methods").sort_values("spearman", ascending=False, kind="stable")


def score_cells(rows: pd.DataFrame, name: str, metrics: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: list(rows[name])} | {heading(x): with_spread(rows, x) for x in metrics})


def lifelong_summary(results: Results) -> Summary:
    methods = ranked_methods(results)
    scores = results.table("lifelong/cities").pivot(index="city", columns="method", values="spearman")
    learners = scores.drop(columns=REFERENCE, errors="ignore") if len(methods) > 1 else scores
    findings = [Finding("Best method", best_method(learners, "spearman", Pairing()))]
    findings += _deployment(results, scores)
    for leader in best_first(learners.mean(), "spearman").index[:1]:
        row = methods.set_index("method").loc[leader]
        findings.append(
            Finding("Served worst", f"{worst_cities(scores[leader], 'spearman', leader)} {_gap(row)}")
        )
        findings += _forgetting(methods, leader) + _unseen(results.table("lifelong/held_out"), leader)
    findings += trust_findings(results.optional_table("lifelong/trust"))
    findings.append(Finding("Not estimable", _not_estimable(results, scores)))
    headline = score_cells(methods, "method", ["spearman", "bwt", "worst_city"])
    return Summary("Lifelong: perception scores from photos", findings, headline)


def _deployment(results: Results, scores: pd.DataFrame) -> list[Finding]:
    if not results.has(choice := "metrics/lifelong/trust.json"):
        return []
    method = results.json(choice)["method"]
    text = f"Validation photos alone chose {introduce(method)}. "
    return [Finding("Model to deploy", f"{text}Its mean test Spearman is {number(scores[method].mean())}.")]


def _gap(method: pd.Series) -> str:
    if not method["gap"] > 0 or pd.isna(method["noise_gap"]):
        return ""
    gap, noise = number(method["gap"]), number(method["noise_gap"])
    text = f"The gap between cities is {gap}, and sampling noise alone would cause about {noise}"
    return f"{text}, so that ranking may be chance." if method["gap"] <= method["noise_gap"] else f"{text}."


def _forgetting(methods: pd.DataFrame, leader: str) -> list[Finding]:
    changes = methods.set_index("method")["bwt"].dropna()
    if leader not in changes:
        return []
    text = f"After learning later cities, the Spearman of {leader} on earlier ones changed by "
    text += f"{number(changes[leader], signed=True)}."
    if changes.min() < min(0, changes[leader]):
        text += f" The largest fall was {number(changes.min(), signed=True)}, for {changes.idxmin()}."
    return [Finding("Forgetting", f"{text} These figures have no interval.")]


def _unseen(held_out: pd.DataFrame, leader: str) -> list[Finding]:
    rows = held_out[(held_out["method"] == leader) & (held_out["city"] != AVERAGE)].dropna(subset="spearman")
    if rows.empty:
        return []
    score = number(rows["spearman"].mean())
    return [
        Finding(
            "Unseen cities",
            f"Trained without {listed(rows['city'])}, {leader} scored a Spearman of {score} there.",
        )
    ]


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
