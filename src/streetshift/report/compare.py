"""Two sets of results side by side. A difference is always the second less the first."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from streetshift.errors import UserError
from streetshift.evaluation.bootstrap import cluster_interval
from streetshift.gates.receipt import receipt_path
from streetshift.report.charts import intervals
from streetshift.report.document import Chapter, Chart, Document, Finding, Part, Summary, TextTable
from streetshift.report.evidence import FEWEST_CLUSTERS, Pairing, verdict
from streetshift.report.results import STUDIES, Results, where
from streetshift.report.wording import (
    METRICS,
    OwnFiles,
    flatten,
    heading,
    interval,
    introduce,
    listed,
    number,
)
from streetshift.settings.methods import OwnMethods
from streetshift.settings.transfer import PRIMARY
from streetshift.spatial.sphere import spatial_blocks

_COLUMNS = ["subject", "method", "metric", "first", "second", "mean", "low", "high", "clusters"]
_LEADING_METRICS = ("spearman", "macro_f1", "mae")
_PAIRING = Pairing()


@dataclass(frozen=True)
class Side:
    name: str
    commit: str
    results: Results

    @cached_property
    def params(self) -> Any:
        """Not validated: an older revision may have other settings than this code."""
        return YAML(typ="safe").load(self.results.content("params.yaml"))

    def own(self, study: str) -> OwnFiles:
        files = self.params.get(OwnMethods.key, {}).get(study, {})
        return {str(name): file for name, file in files.items()}

    def code(self, study: str, method: str) -> bytes | None:
        file = self.own(study).get(method)
        return self.results.content(file) if file and self.results.has(file) else None


def compare(first: Side, second: Side) -> Document:
    studies = [study for study in STUDIES if first.results.ran(study) and second.results.ran(study)]
    if not studies:
        raise UserError(
            f"No study has results in both {first.name} and {second.name}. Is metrics/ committed?"
        )
    summaries, chapters, synthetic = [], [], []
    for study in studies:
        generated = first.results.synthetic(study) or second.results.synthetic(study)
        synthetic += [study] * generated
        rows, notes = _differences(study, first, second)
        parts = []
        for subject, group in rows.groupby("subject", sort=False):
            summary, part = _present(f"{study.capitalize()}: {subject}", subject, group, first, second)
            summaries.append(replace(summary, findings=[*summary.findings, *notes], synthetic=generated))
            parts.append(replace(part, synthetic=generated))
        if not parts:
            nothing = Finding("Nothing to pair", "No method has scores for the same places on both sides.")
            summaries.append(Summary(study.capitalize(), [nothing, *notes], pd.DataFrame(), generated))
            continue
        clusters = "spatial blocks of the tracts" if study == "income" else "cities"
        text = (
            f"Paired over the {clusters} that both sides scored. The intervals leave out chance in training."
        )
        chapters.append(Chapter(study.capitalize(), text, parts))
    chapters.append(_changes(first, second, studies))
    return Document(f"{second.name} against {first.name}", summaries, chapters, synthetic)


def _differences(study: str, first: Side, second: Side) -> tuple[pd.DataFrame, list[Finding]]:
    """One row a subject, method and metric; and what the reader must know about the pairing."""
    before, after = (_SCORES[study](side.results) for side in (first, second))
    keys = ["subject", "method", "metric"]
    pairs = before.merge(
        after[[*keys, "place", "value"]], on=[*keys, "place"], suffixes=("_first", "_second")
    )
    rows = []
    for key, group in pairs.dropna(subset=["value_first", "value_second"]).groupby(keys):
        group = group.sort_values("place")
        blocks = group["place"]
        if study == "income":
            blocks = spatial_blocks(group, float(second.params["income"]["bootstrap"]["block_m"]))
        changes = (group["value_second"] - group["value_first"]).groupby(blocks).agg(["sum", "size"])
        bounds = cluster_interval(changes.to_numpy(), _ratio, _PAIRING.resamples, _PAIRING.seed)
        rows.append(
            (*key, group["value_first"].mean(), group["value_second"].mean(), *bounds.values(), len(changes))
        )

    notes = []
    hashes = {side.results.json(receipt_path(study).as_posix())["checked_sha256"] for side in (first, second)}
    if len(hashes) > 1:
        text = (
            "The prepared data or its checks differ, so the two sides may have other test images or labels."
        )
        notes.append(Finding("Take care", text))
    if lone := sorted(set(before["method"]) ^ set(after["method"])):
        own = {**first.own(study), **second.own(study)}
        names = listed(introduce(name, own) if name in own else name for name in lone)
        notes.append(Finding("Not compared", f"Only one side has {names}."))
    return pd.DataFrame(rows, columns=_COLUMNS), notes


def _ratio(sums: np.typing.NDArray[np.float64]) -> np.typing.NDArray[np.float64]:
    return sums[:, 0] / sums[:, 1]


def _transfer_scores(results: Results) -> pd.DataFrame:
    rows = where(results.table("transfer/per_city"), analysis=PRIMARY)
    return rows.rename(columns={"task": "subject", "city": "place"})


def _lifelong_scores(results: Results) -> pd.DataFrame:
    rows = results.table("lifelong/cities").melt(["method", "city"], ["spearman", "mae"], "metric")
    return rows.rename(columns={"city": "place"}).assign(subject="perception")


def _income_scores(results: Results) -> pd.DataFrame:
    """Each tract's absolute error, averaged over seeds, in the primary directions."""
    folder = "data/predictions/income"
    directions = enumerate(results.json(f"{folder}/directions.json")["directions"])
    names = {n: "{outcome}, {source} to {target}".format(**plan) for n, plan in directions if plan["primary"]}
    rows = pd.read_parquet(
        io.BytesIO(results.content(f"{folder}/tracts.parquet")), page_checksum_verification=True
    )
    rows = rows.assign(
        subject=rows["direction"].map(names), value=(rows["predicted"] - rows["observed"]).abs()
    )
    tracts = rows.groupby(["subject", "model", "tract_id"], as_index=False)[["lat", "lon", "value"]].mean()
    return tracts.rename(columns={"model": "method", "tract_id": "place"}).assign(metric="mae")


_SCORES = {"transfer": _transfer_scores, "lifelong": _lifelong_scores, "income": _income_scores}


def _present(title: str, subject: str, rows: pd.DataFrame, first: Side, second: Side) -> tuple[Summary, Part]:
    metric = next(name for name in (*_LEADING_METRICS, *rows["metric"]) if name in set(rows["metric"]))
    leading = where(rows, metric=metric)
    columns = [
        rows["method"],
        rows["metric"].map(heading),
        rows["first"].map(number),
        rows["second"].map(number),
        rows.apply(interval, axis=1, signed=True),
        rows["clusters"].map("{:,}".format),
    ]
    cells = pd.concat(columns, axis=1).set_axis(
        ["method", "metric", first.name, second.name, "difference", "pairs"], axis=1
    )
    draw = partial(intervals, rows="method", axis=f"difference in {METRICS[metric]}", reference=(0, ""))
    chart = Chart(f"{second.name} less {first.name}", "", leading, draw)
    part = Part(subject, "", [chart, TextTable("Side by side", "", rows, cells)])
    return Summary(
        title, list(_claims(leading, metric, second.name)), cells.loc[leading.index].iloc[:, :-1]
    ), part


def _claims(rows: pd.DataFrame, metric: str, name: str) -> Iterator[Finding]:
    unchanged = (rows[["mean", "low", "high"]].fillna(0) == 0).all(axis=1)
    verdicts = rows.apply(verdict, axis=1, metric=metric, clusters="clusters").mask(unchanged, "same")
    claims = {
        "better": ("Better", f"The intervals support a better {METRICS[metric]} in {name} for"),
        "worse": ("Worse", f"The intervals show a worse {METRICS[metric]} in {name} for"),
        "unclear": ("No clear change", f"The interval of the change in {METRICS[metric]} includes zero for"),
        "too few": (
            "Cannot be judged",
            f"There are fewer than {FEWEST_CLUSTERS} cities or blocks to pair for",
        ),
        "same": ("Unchanged", f"The {METRICS[metric]} is the same for"),
    }
    for key, (topic, claim) in claims.items():
        if len(methods := rows.loc[verdicts == key, "method"]):
            yield Finding(topic, f"{claim} {listed(methods, 20)}.")


def _changes(first: Side, second: Side, studies: list[str]) -> Chapter:
    before, after = dict(flatten(first.params)), dict(flatten(second.params))
    changed = [
        (key, before.get(key, "not set"), after.get(key, "not set"))
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    settings = pd.DataFrame(changed, columns=["setting", "first", "second"])
    table = TextTable(
        "Settings that differ", "", settings, settings.set_axis(["setting", first.name, second.name], axis=1)
    )
    text = " ".join(f"{side.name} is {side.commit}." for side in (first, second))
    if lone := [study for study in STUDIES if first.results.ran(study) != second.results.ran(study)]:
        text += f" Only one side ran {listed(lone)}."
    part = Part("Settings", "" if changed else "No setting differs.", [table] * bool(changed))
    return Chapter("Changes", text, [part, *_own_methods(first, second, studies)])


def _own_methods(first: Side, second: Side, studies: list[str]) -> Iterator[Part]:
    """An edit to a method's file changes its results, and no setting shows that."""
    rows = []
    for study in studies:
        for method in {**first.own(study), **second.own(study)}:
            before, after = first.code(study, method), second.code(study, method)
            code = "same" if before == after else "differs"
            named = [side.own(study).get(method, "not set") for side in (first, second)]
            rows.append((method, study, *named, "not on both sides" if None in (before, after) else code))
    if rows:
        files = pd.DataFrame(rows, columns=["method", "study", "first", "second", "code"])
        cells = files.set_axis(["method", "study", first.name, second.name, "code"], axis=1)
        yield Part("This project's own methods", "", [TextTable("Their files", "", files, cells)])
