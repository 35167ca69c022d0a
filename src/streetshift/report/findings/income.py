"""What the income study found, for its primary outcome and window."""

from typing import Any

import pandas as pd

from streetshift.report.document import Finding, Summary, bad_news_first
from streetshift.report.evidence import against_constant, no_gain
from streetshift.report.glossary import name_outcome
from streetshift.report.results import Results, where
from streetshift.report.wording import counted, interval_cells, number
from streetshift.settings.income import IncomeSettings


def read_scores(results: Results) -> pd.DataFrame:
    return results.table("income/scores", text=("not_estimable", "model", "scale", "metric"))


def primary_scores(scores: pd.DataFrame, settings: IncomeSettings) -> pd.DataFrame:
    return where(scores, outcome=settings.outcomes[0], window=settings.windows[0], scale="original")


def income_summary(results: Results, settings: IncomeSettings) -> Summary:
    scores = read_scores(results)
    primary = primary_scores(scores, settings)
    findings = bad_news_first(
        direction_finding(direction, rows, settings.unit)
        for direction, rows in primary.groupby("direction", sort=False)
    )
    findings.append(Finding("Settlements (FCUs)", feasibility(results.json("metrics/income/coverage.json"))))
    missing = [
        f"{row.direction} ({row.outcome}, {row.window}): {row.not_estimable}"
        for row in scores[scores["not_estimable"] != ""].itertuples()
    ]
    rest = f" The Income chapter lists {len(missing) - 2} more." if len(missing) > 2 else ""
    findings.append(
        Finding("Not estimable", " ".join(missing[:2]) + rest or "No direction: every one was scored.")
    )
    headline = interval_cells(where(primary, metric="mae"), ["direction", "model"])
    return Summary(f"Income: {name_outcome(settings.outcomes[0])}", findings, headline)


def direction_finding(direction: str, rows: pd.DataFrame, unit: str) -> Finding:
    """Every fitted model, the worst first. None is deployed, and the best on test tracts would flatter."""
    errors = where(rows, metric="mae").set_index("model")["mean"]
    gains = where(rows, metric="mae_minus_constant").set_index("model").sort_values("mean", ascending=False)
    claims = [
        f"{model} has an MAE of {f'{unit} {number(errors[model])}'.strip()}. "
        + against_constant(gain, "mae", "blocks")
        for model, gain in gains.iterrows()
    ]
    text = f"Over {counted(int(gains['tracts'].iloc[0]), 'tract')}, {' Next, '.join(claims)}"
    return Finding(direction, text, bad=any(no_gain(gain, "mae", "blocks") for _, gain in gains.iterrows()))


def feasibility(coverage: dict[str, Any]) -> str:
    if coverage["status"] == "feasible":
        return (
            "Every area has enough imagery of its settlements to try classifying them. None was classified."
        )
    return f"Classifying them is {coverage['status'].replace('_', ' ')}. {coverage['reason']}"
