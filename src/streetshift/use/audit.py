"""The equity diagnostics, for any table of predictions and truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.errors import UserError
from streetshift.evaluation.bootstrap import Floats, cluster_intervals
from streetshift.evaluation.equity import decile_of, disparity, mean_wasserstein
from streetshift.settings.columns import Range, Reading
from streetshift.spatial.sphere import block_numbers
from streetshift.tables.ranges import Scale
from streetshift.use.areas import Areas, assign_areas, given_names, open_areas, refuse_name_without_areas
from streetshift.use.display import as_html, explains_options
from streetshift.use.rows import Sources
from streetshift.use.truth import open_both, pair

FEWEST_ROWS = 10
MOST_GROUPS = 500
# Resampling fewer blocks gives an interval that is far too narrow: from two, it holds half the time.
FEWEST_BLOCKS = 6

_RESAMPLES = 1000
_ENOUGH_BLOCKS, _ENOUGH_A_GROUP = 10_000, 200

Statistic = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Audit:
    # One row a city or area: `rows`, `blocks`, and `error` and `spearman` with their intervals.
    groups: pd.DataFrame
    # The same by tenths of the indicator, lowest first; empty without one.
    deciles: pd.DataFrame
    # One row a gap, with the gap that sampling alone would give and the chance of one as large.
    gaps: pd.DataFrame
    findings: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.findings)

    def _repr_html_(self) -> str:
        return as_html("Audit", self.findings, {"By group": self.groups, "By decile": self.deciles})


@explains_options
def audit(
    table: Sources,
    truth: str,
    prediction: str,
    areas: Areas | None = None,
    area_name: str | None = None,
    indicator: str | None = None,
    block_m: float = 250,
    labels: Sources | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
    scale: Scale | None = None,
) -> Audit:
    """By city, or by `areas`. `indicator` is a socio-economic column of a table or of the areas.

    `labels` is a second table that holds `truth`, for the same ids. `scale` is the truth's, if the
    predictions are on another.
    """
    refuse_name_without_areas(areas, area_name)
    if not block_m >= 1:
        raise UserError(f"--block-m must be at least 1, not {block_m}.")
    cells, labelled = open_both(table, labels, truth, Reading.of(columns, ranges), indicator)
    rows, label_row = pair(cells, prediction, labelled, truth, scale)
    numeric = rows["truth"].dtype.kind == "f"
    rows["group"] = rows["city"]
    if indicator and cells.find(indicator):
        rows["indicator"] = cells.measures(cells.require(indicator))
    elif indicator and (areas is None or labelled.find(indicator)):
        rows["indicator"] = label_row.map(labelled.measures(labelled.require(indicator)))
    if areas is not None:
        if rows["lat"].isna().all():
            raise UserError(f"{cells.path} has no lat and lon, so its rows cannot be put in areas.")
        layer, names = open_areas(areas, area_name)
        rows["group"] = assign_areas(rows, layer, names)[0]
        if indicator and "indicator" not in rows:
            values = layer.table.read_with(Reading.of(None, ranges)).measures(layer.table.require(indicator))
            rows["indicator"] = rows["group"].map(values.groupby(names).mean())
    given = len(rows)
    rows = rows.dropna(subset=["group", "error"]).sort_values("image_id")
    rows = rows[rows.groupby("group")["error"].transform("size") >= FEWEST_ROWS]
    if not 1 <= rows["group"].nunique() <= MOST_GROUPS:
        raise UserError(
            f"An audit takes 1 to {MOST_GROUPS} cities or areas with {FEWEST_ROWS} labelled rows each; "
            f"{cells.path} has {rows['group'].nunique()}."
        )
    rows["block"] = block_numbers(rows, block_m)

    statistics: dict[str, Statistic] = {"error": _mean_error}
    if numeric:
        statistics["spearman"] = _correlation
    groups, gaps = _compare(rows, "group", statistics)
    if areas is not None:
        groups["group"] = given_names(groups["group"], layer, area_name)
    deciles = pd.DataFrame()
    if indicator and rows["indicator"].notna().any():
        ranked = rows.dropna(subset="indicator")
        deciles, more = _compare(
            ranked.assign(decile=decile_of(ranked["indicator"])), "decile", {"error": _mean_error}
        )
        gaps += more
    findings = _findings(rows, given, groups, gaps, has_deciles=not deciles.empty)
    if unused := len(labelled.cells) - label_row.count():
        findings.insert(1, f"{unused:,} of {len(labelled.cells):,} labels have no prediction with their id.")
    mark = synthetic_mark(is_synthetic(rows["city"].unique()))
    return Audit(groups.assign(**mark), deciles.assign(**mark), pd.DataFrame(gaps).assign(**mark), findings)


def _mean_error(sums: Floats) -> Floats:
    return sums[:, 1] / sums[:, 0]


def _correlation(sums: Floats) -> Floats:
    """Of ranks that stay as they are in the whole group, so that a resample needs only sums."""
    _, _, x, y, xx, yy, xy = (sums / sums[:, :1]).T
    spreads = np.array([xx - x * x, yy - y * y])
    return np.asarray((xy - x * y) / np.sqrt(np.where(spreads > 1e-12, spreads, np.nan).prod(axis=0)))


def _compare(
    rows: pd.DataFrame, by: str, statistics: dict[str, Statistic]
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    terms = rows[[by, "block"]].assign(n=1.0, error=rows["error"])
    if "spearman" in statistics:
        grouped = rows.groupby(by)
        x, y = ((grouped[c].rank() - 0.5) / grouped[c].transform("size") for c in ("prediction", "truth"))
        terms = terms.assign(x=x, y=y, xx=x * x, yy=y * y, xy=x * y)
    blocks = terms.groupby([by, "block"]).sum()
    counts, blocks = blocks.groupby(by).size(), _bundled(blocks, by)
    table = []
    for name, own in blocks.groupby(by):
        row = {by: name, "rows": int(own["n"].sum()), "blocks": counts[name]}
        intervals = cluster_intervals(own.to_numpy(), statistics.values(), _RESAMPLES, seed=0)
        for metric, interval in zip(statistics, intervals, strict=True):
            enough = counts[name] >= FEWEST_BLOCKS
            row[metric] = interval["mean"]
            row[f"{metric}_low"] = interval["low"] if enough else np.nan
            row[f"{metric}_high"] = interval["high"] if enough else np.nan
        table.append(row)
    summary = pd.DataFrame(table)
    if len(summary) < 2:
        return summary, []
    sizes = blocks.groupby(by).size().to_numpy()
    starts = sizes.cumsum() - sizes
    # A permutation test: if every group were served alike, any block could be any group's.
    generator, columns = np.random.default_rng(0), np.ascontiguousarray(blocks.to_numpy().T)
    orders = (generator.permutation(len(blocks)) for _ in range(_RESAMPLES))
    totals = [np.column_stack([np.add.reduceat(c.take(order), starts) for c in columns]) for order in orders]
    gaps: list[dict[str, Any]] = []
    for metric, statistic in statistics.items():
        if summary[metric].count() > 1:
            found = disparity(summary[metric])
            by_chance = pd.DataFrame([statistic(sums) for sums in totals]).std(axis=1, ddof=0)
            chance = (1 + (by_chance >= found["gap"] - 1e-12).sum()) / (1 + _RESAMPLES)
            gap = {"by": by, "metric": metric, "gap": found["gap"], "range": found["range"]}
            gaps.append(
                gap | {"gap_from_noise": by_chance.mean(), "chance": chance, "within_noise": chance > 0.05}
            )
    return summary, gaps


def _bundled(blocks: pd.DataFrame, by: str) -> pd.DataFrame:
    """Where every group has very many blocks, sums of a few vary as the blocks do, and cost less to draw."""
    groups = blocks.groupby(by)
    size = min(len(blocks) // _ENOUGH_BLOCKS, groups.size().min() // _ENOUGH_A_GROUP)
    if size < 2:
        return blocks
    # At random, since neighbours in order of id or place may be alike.
    shuffled = blocks.sample(frac=1, random_state=0)
    return shuffled.groupby([by, shuffled.groupby(by).cumcount() // size]).sum()


def _findings(
    rows: pd.DataFrame, given: int, groups: pd.DataFrame, gaps: list[dict[str, Any]], *, has_deciles: bool
) -> list[str]:
    # As objects, or a row of numbers would turn an area's code into a float.
    worst = groups.astype(object).loc[groups["error"].idxmax()]
    rest = f" The rest lack a value or an area, or are in a group of fewer than {FEWEST_ROWS}."
    findings = [
        f"{len(rows):,} of {given:,} rows are audited, in {len(groups)} group{'s' * (len(groups) > 1)}."
        + rest * (len(rows) < given),
        f"The largest error is in {worst['group']}: {_rounded(worst['error'])}, "
        f"against {_rounded(groups['error'].mean())} on average.",
    ]
    if "spearman" not in groups:
        findings.append("The values are classes, so the error is the share of rows with a wrong one.")
    if sparse := (groups["blocks"] < FEWEST_BLOCKS).sum():
        findings.append(f"Groups with fewer than {FEWEST_BLOCKS} blocks have no interval: {sparse} of them.")
    if "spearman" in groups and groups["spearman"].notna().any():
        lowest = groups.astype(object).loc[groups["spearman"].idxmin()]
        findings.append(f"The lowest Spearman correlation is in {lowest['group']}: {lowest['spearman']:.2f}.")
    for gap in gaps:
        verdict = "within" if gap["within_noise"] else "beyond"
        findings.append(
            f"The gap in {gap['metric']} between {gap['by']}s is {_rounded(gap['gap'])} (standard "
            f"deviation), which is {verdict} sampling noise: "
            f"that alone gives about {_rounded(gap['gap_from_noise'])}."
        )
    if "spearman" in groups and len(groups) > 1:
        predicted, observed = (
            mean_wasserstein([own.to_numpy() for _, own in rows.groupby("group")[c]])
            for c in ("prediction", "truth")
        )
        findings.append(
            f"The groups' predictions lie {_rounded(predicted)} apart (Wasserstein); "
            f"their true values, {_rounded(observed)}."
        )
    if not has_deciles:
        findings.append("Error by socio-economic decile is not available without an indicator.")
    if rows["lat"].isna().all():
        findings.append(
            "The rows have no positions, so neighbours count as independent. Intervals may be too narrow."
        )
    return findings


def _rounded(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")
