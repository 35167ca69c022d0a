"""What the income study found, for its primary outcome and window."""

from typing import Any

import pandas as pd

from streetshift.report.document import Finding, Summary
from streetshift.report.evidence import against_constant
from streetshift.report.glossary import name_outcome
from streetshift.report.results import Results, where
from streetshift.report.wording import counted, interval_cells, listed, number
from streetshift.settings.income import IncomeSettings


def read_scores(results: Results) -> pd.DataFrame:
    return results.table("income/scores", text=("not_estimable", "model", "scale", "metric"))


def primary_scores(scores: pd.DataFrame, settings: IncomeSettings) -> pd.DataFrame:
    return where(scores, outcome=settings.outcomes[0], window=settings.windows[0], scale="original")


def income_summary(results: Results, settings: IncomeSettings) -> Summary:
    scores = read_scores(results)
    primary = primary_scores(scores, settings)
    findings = [
        Finding(direction, direction_claim(rows, settings.unit))
        for direction, rows in primary.groupby("direction", sort=False)
    ]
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


def direction_claim(rows: pd.DataFrame, unit: str) -> str:
    errors = where(rows, metric="mae").set_index("model")
    gains = where(rows, metric="mae_minus_constant").set_index("model").sort_values("mean")
    leader, gain = gains.index[0], gains.iloc[0]
    amount = f"{unit} {number(errors.loc[leader, 'mean'])}".strip()
    text = f"Over {counted(int(gain['tracts']), 'tract')}, "
    text += (
        f"{leader} has {'the lowest MAE of the fitted models:' if len(gains) > 1 else 'an MAE of'} {amount}. "
    )
    text += against_constant(gain, "mae", "blocks")
    return text + (f" It was not tested against {listed(gains.index[1:])}." if len(gains) > 1 else "")


def feasibility(coverage: dict[str, Any]) -> str:
    if coverage["status"] == "feasible":
        return (
            "Every area has enough imagery of its settlements to try classifying them. None was classified."
        )
    return f"Classifying them is {coverage['status'].replace('_', ' ')}. {coverage['reason']}"
