"""The experiments on HVSP-LL: ablations, the sensitivity grid and city orders."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from streetshift.report.charts import curves, heatmap, intervals, trade_off
from streetshift.report.document import Chart, Exhibit, Part, Table
from streetshift.report.findings.lifelong import score_cells
from streetshift.report.results import Results, where
from streetshift.report.wording import heading, listed, plain_table

_METRICS = ["spearman", "mae", "bwt", "gap"]
_WEIGHTS = ["equity_weight", "retention_weight", "spread_weight"]


def experiment_parts(results: Results, switched_on: Sequence[str]) -> Iterator[Part]:
    parts = {"ablations": _ablations, "sensitivity": _sensitivity, "orders": _orders}
    for name, part in parts.items():
        if name in switched_on:
            yield part(results.table(f"lifelong/experiments/{name}"))
    counterparts = {
        "ablations": "Table 2, Figure 3",
        "sensitivity": "Figure 6",
        "orders": "other city orders",
    }
    if off := [f"{name} ({counterparts[name]})" for name in parts if name not in switched_on]:
        yield Part("Experiments that did not run", f"Add {listed(off)} to lifelong.experiments.")


def _ablations(rows: pd.DataFrame) -> Part:
    rows = rows.assign(variant=["full method", *rows["variant"].iloc[1:].map(heading)])
    changes = rows.iloc[1:].rename(
        columns={"spearman_change": "Spearman", "gap_change": "gap between cities"}
    )
    changes = changes.melt("variant", ["Spearman", "gap between cities"], "of", "change")
    axis = "change from the full method"
    draw = partial(intervals, rows="variant", value="change", series="of", axis=axis, reference=(0, ""))
    exhibits = [
        Table("Table 2. One component removed", "", rows, score_cells(rows, "variant", _METRICS)),
        Chart("Figure 3a. What each component changes", "", changes, draw),
        Chart(
            "Figure 3b. Accuracy against equity",
            "",
            rows[["variant", "spearman", "gap", "pareto"]],
            trade_off,
        ),
    ]
    return Part("Ablations", "A change smaller than the deviation over seeds may be chance.", exhibits)


def _sensitivity(rows: pd.DataFrame) -> Part:
    """The first row holds the set weights, through which both the grid and the line pass."""
    base = rows.iloc[0]
    grid = where(rows, spread_weight=base["spread_weight"]).sort_values(_WEIGHTS)
    line = where(rows, **{name: base[name] for name in _WEIGHTS[:2]})
    exhibits: list[Exhibit] = []
    for letter, metric in zip("ab", ("spearman", "gap"), strict=True):
        names = ("retention weight", "equity weight", heading(metric))
        draw = partial(
            heatmap, rows=_WEIGHTS[0], columns=_WEIGHTS[1], value=metric, axis_names=names, decimals=3
        )
        exhibits.append(Chart(f"Figure 6{letter}. Both weights: {heading(metric)}", "", grid, draw))
    if len(line) > 1:
        both = line.rename(columns=heading).melt("spread weight", ["Spearman", "gap"], "of")
        draw = partial(
            curves, x="spread weight", y="value", series="of", axis_names=("spread weight", "score")
        )
        exhibits.append(Chart("The spread weight", "", both, draw))
    every = plain_table("Every point", "", rows[[*_WEIGHTS, "validation_spearman", *_METRICS, "chosen"]])
    text = "Test scores. A star marks the best point on validation data, if it lies in the grid."
    return Part("Sensitivity", text, exhibits, [every])


def _orders(rows: pd.DataFrame) -> Part:
    cells = score_cells(rows.rename(columns={"variant": "order"}), "order", _METRICS)
    return Part("City order", "The first row is the set order.", [Table("Shuffled orders", "", rows, cells)])
