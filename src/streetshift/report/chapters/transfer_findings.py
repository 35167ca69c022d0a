"""What the transfer study found, for one task at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from streetshift.report.chapters.trust import trust_findings
from streetshift.report.document import Finding, Summary, bad_news_first
from streetshift.report.evidence import (
    FEWEST_CLUSTERS,
    Pairing,
    against_constant,
    best_first,
    best_method,
    no_gain,
    too_few,
    turned_about,
    verdict,
    worst_cities,
)
from streetshift.report.results import Results, where
from streetshift.report.wording import (
    METRICS,
    OwnFiles,
    counted,
    deployed_first,
    interval,
    interval_cells,
    introduce,
    listed,
    number,
)
from streetshift.settings.transfer import PRIMARY, TransferSettings

_TABLES = (
    *("methods", "paired", "per_city", "spatial", "label_budgets", "sensitivities", "selection", "confusion"),
    "fits",
)
_OPTIONAL_TABLES = ("target_variance", "class_support", "trust", "calibration")
CONTINUATION = "This is an experiment of the study, and not what streetshift calibrate does."
# Older results do not record what each fit was shown. They have only streetshift's methods.
_UNRECORDED_ACCESS = {
    **dict.fromkeys(("dann", "moment_alignment", "coral"), "pool"),
    "conditional_adapter": "pool_and_context",
    "local": "local",
}
_UNLABELLED = ("pool", "pool_and_context")


@dataclass(frozen=True)
class TaskResults:
    name: str
    # The one on which the deployed model was chosen. Figures and findings use it; tables have all.
    metric: str
    pairing: Pairing
    tables: dict[str, pd.DataFrame]
    own: OwnFiles

    def table(self, name: str) -> pd.DataFrame:
        return where(self.tables[name], task=self.name) if len(self.tables[name]) else self.tables[name]

    def scores(self, name: str) -> pd.DataFrame:
        return where(self.table(name), metric=self.metric)

    @cached_property
    def by_city(self) -> pd.DataFrame:
        """The primary scores: one row a target city, and one column a method."""
        rows = where(self.scores("per_city"), analysis=PRIMARY)
        return rows.pivot(index="city", columns="method", values="value")

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """For each `budget` of labels, what `calibrate` changes in the deployed model's score."""
        trials = self.table("calibration")
        rows = []
        for budget, group in self.scores("calibration").groupby("budget") if len(trials) else ():
            cities = group.set_index("city")
            levels = cities[["before", "after"]].mean().to_dict()
            change = self.pairing.difference(cities["after"], cities["before"]).to_dict()
            rows.append({"budget": budget, "metric": self.metric} | levels | change)
        return pd.DataFrame(rows)

    def with_access(self, *kinds: str) -> list[str]:
        """The methods whose fits were shown this much of a target city."""
        fits = where(self.table("fits"), analysis=PRIMARY)
        access = fits["access"] if "access" in fits else fits["method"].map(_UNRECORDED_ACCESS)
        return list(fits.loc[access.isin(kinds), "method"].unique())

    @property
    def deployed(self) -> str | None:
        """The method behind `best`."""
        return next(iter(where(self.table("selection"), chosen=True).get("method", ())), None)


def read_tasks(results: Results, settings: TransferSettings, own: OwnFiles) -> list[TaskResults]:
    tables = {name: results.table(f"transfer/{name}", text=("predicted",)) for name in _TABLES}
    tables |= {name: results.optional_table(f"transfer/{name}") for name in _OPTIONAL_TABLES}
    pairing = Pairing(settings.bootstrap.resamples, settings.bootstrap.seed)
    return [
        TaskResults(name, getattr(settings.selection, task.kind), pairing, tables, own)
        for name, task in settings.tasks.items()
    ]


def task_summary(task: TaskResults, results: Results) -> Summary:
    # `best` repeats another method, and a local one is trained on the labels that a new city lacks.
    local = task.with_access("local")
    ranked = task.by_city.drop(columns=["best", *local], errors="ignore")
    best = best_method(ranked, task.metric, task.pairing, task.own)
    findings = [
        *bad_news_first([*_deployment(task), *trust_findings(task.table("trust"))]),
        Finding("Local labels", local_labels(task.calibration, task.metric)),
        *_adaptation(task),
        Finding("Best method", best + "".join(_local(task, method) for method in local)),
        *_continuation(task.scores("label_budgets"), task.metric),
        Finding("Not estimable", _not_estimable(task, results)),
    ]
    order = best_first(task.scores("methods").set_index("method")["mean"], task.metric).index
    rows = task.table("methods").set_index("method").loc[order].reset_index()
    shown = rows[rows["metric"].isin([task.metric, "r2", "weighted_f1"])]
    return Summary(
        f"Transfer: {task.name}", findings, deployed_first(interval_cells(shown, ["method"]), "best")
    )


def _deployment(task: TaskResults) -> Iterator[Finding]:
    if "best" not in task.by_city:
        return
    scores = task.by_city["best"]
    text = (
        f"The deployed model has a mean {METRICS[task.metric]} of {number(scores.mean())} in the target "
        "cities, which it never saw."
    )
    worst, lost = worst_cities(scores, task.metric, "the deployed model"), []
    useless = task.deployed == "constant"
    if useless:
        text += " It ignores the images: no other candidate did better on the source cities."
    elif "constant" in task.by_city:
        gain = task.pairing.difference(scores, task.by_city["constant"])
        text += f" {against_constant(gain, task.metric)}"
        useless = no_gain(gain, task.metric)
        pair = task.by_city[["constant", "best"]].dropna()
        lost = [city for city, row in pair.iterrows() if best_first(row, task.metric).index[0] == "constant"]
        worst += f" In {listed(lost)} it scored no better than a constant guess." if lost else ""
    text += f" The source cities alone chose {introduce(str(task.deployed), task.own)}."
    yield Finding("Model to deploy", text, bad=useless, brief=True)
    yield Finding("Served worst", worst, bad=bool(lost))


def _adaptation(task: TaskResults) -> Iterator[Finding]:
    """`calibrate --method` replaces the deployed model, so that is what adapting has to beat."""
    paired = task.scores("paired")
    leads, adaptive = where(paired, method="best"), task.with_access(*_UNLABELLED)
    # `direct` is a network, so beside it a linear model would show more than the effect of adapting.
    comparable = [method for method in adaptive if method != "coral"]
    sentences = [
        *_adapting(turned_about(leads), adaptive, "the deployed model", task.metric),
        *_adapting(where(paired, reference="direct"), comparable, "direct transfer", task.metric),
    ]
    if sentences:
        yield Finding("Adapting without labels", " ".join(sentences))


def _adapting(pairs: pd.DataFrame, methods: list[str], reference: str, metric: str) -> list[str]:
    pairs = pairs[pairs["method"].isin(methods)]
    if pairs.empty:
        return []
    claims = {
        "worse": "The intervals show a loss against {1} for {0}.",
        "unclear": "The intervals do not tell {0} apart from {1}.",
        "too few": too_few(pairs["cities"].min(), "adapting with {0} beats {1}"),
        "better": "The intervals support a gain over {1} for {0}.",
    }
    verdicts = pairs.apply(verdict, axis=1, metric=metric)
    found = [(claim, pairs.loc[verdicts == key, "method"]) for key, claim in claims.items()]
    return [claim.format(listed(names), reference) for claim, names in found if len(names)]


def _local(task: TaskResults, method: str) -> str:
    if method not in task.by_city or (scores := task.by_city[method]).isna().all():
        return ""
    level = f"{number(scores.mean())} over {counted(scores.count(), 'city', 'cities')}"
    return f" Given a city's own labels, and so not ranked, {introduce(method, task.own)} scored {level}."


def local_labels(calibration: pd.DataFrame, metric: str) -> str:
    if calibration.empty:
        return "Their effect was not measured here. On your labels, streetshift calibrate estimates it."
    return _budget_claim("Given to streetshift calibrate with the deployed model", calibration, metric)


def _continuation(budgets: pd.DataFrame, metric: str) -> Iterator[Finding]:
    if budgets.empty:
        return
    estimated = budgets[budgets["cities"] > 0].sort_values("budget")
    claims = [_budget_claim(f"For {parent}", rows, metric) for parent, rows in estimated.groupby("parent")]
    text = " ".join(claims) or "No target city has enough labels for even the smallest budget."
    yield Finding("Continued training", f"{CONTINUATION} {text}")


def _budget_claim(opening: str, rows: pd.DataFrame, metric: str) -> str:
    def change(row: pd.Series) -> str:
        cities = counted(row["cities"], "city", "cities")
        amount = interval(row, signed=True)
        return f"{row['budget']:,} labels changed {METRICS[metric]} by {amount} over {cities}"

    verdicts = rows.apply(verdict, axis=1, metric=metric)
    judged, helped = rows[verdicts != "too few"], rows[verdicts == "better"]
    if judged.empty:
        ends = ", and ".join(dict.fromkeys(change(rows.iloc[end]) for end in (0, -1)))
        return f"{opening}, {ends}. {too_few(rows['cities'].max(), 'labels help')}"
    if helped.empty:
        claim, larger = f"{opening}, no budget is shown to help: {change(judged.iloc[-1])}.", rows[:0]
    else:
        claim = f"{opening}, {change(helped.iloc[0])}: the smallest budget shown to help."
        larger = rows[rows["budget"] > helped["budget"].iloc[0]]
    # One good budget among unclear ones may be luck, so the reader is told of the others.
    others = {
        "A gain is also shown with {} labels.": larger[larger["budget"].isin(helped["budget"])],
        "No gain is shown with {} labels.": larger[verdicts[larger.index] == "unclear"],
        "With {} labels it did worse than with none.": rows[verdicts == "worse"],
        f"Fewer than {FEWEST_CLUSTERS} cities could supply {{}} labels.": rows[verdicts == "too few"],
    }
    return " ".join([claim, *(text.format(_sizes(found)) for text, found in others.items() if len(found))])


def _sizes(budgets: pd.DataFrame) -> str:
    return listed((f"{size:,}" for size in sorted(set(budgets["budget"]))), joiner="or")


def _not_estimable(task: TaskResults, results: Results) -> str:
    notes = []
    if len(unused := where(results.table("transfer/cities"), setting=PRIMARY, role="unused")):
        notes.append(f"Left out, for the reasons under Data: {listed(unused['city'])}.")
    if len(unavailable := where(task.scores("label_budgets"), cities=0)):
        notes.append(f"No city could supply {_sizes(unavailable)} labels for continued training.")
    if len(task.by_city) == 1:
        notes.append("One target city gives no interval.")
    fits = task.tables["fits"]
    # An analysis that could not start at all is recorded without a task.
    fits = fits[fits["task"].fillna("").isin([task.name, ""]) & (fits["status"] != "fitted")]
    # The budgets that cities lack are told above, and under Continued training.
    fits = fits[(fits["analysis"] != "continuation") | ~fits["status"].str.startswith("unavailable")]
    for (analysis, status), rows in fits.groupby(["analysis", fits["status"].str.split(":").str[0]]):
        methods = listed(name for name in rows["method"].dropna().unique() if name)
        subject = f"{counted(len(rows), 'fit')} of {methods} in the" if methods else "The"
        notes.append(f"{subject} {analysis} analysis: {status}.")
    return " ".join(notes) or "Nothing: every planned fit was made."
