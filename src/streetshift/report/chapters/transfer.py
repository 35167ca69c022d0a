"""The transfer study's tables and figures."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from streetshift.report.chapters.transfer_findings import CONTINUATION, TaskResults
from streetshift.report.chapters.trust import trust_parts
from streetshift.report.charts import curves, heatmap, intervals
from streetshift.report.document import Chart, Exhibit, Part, TextTable
from streetshift.report.evidence import FEWEST_CLUSTERS, best_first, higher_is_better, turned_about
from streetshift.report.results import Results, where
from streetshift.report.wording import (
    METRICS,
    OwnFiles,
    as_text,
    counted,
    interval_cells,
    listed,
    methods_part,
    plain_table,
)
from streetshift.settings.transfer import PRIMARY, TransferSettings

INTRODUCTION = "Models learn in the source cities, and are scored in target cities. Each city counts equally."
_COMPARED_BY_CITY = ["constant", "direct", "best", "local"]
# Each analysis's title, and the label of one of its rows.
_SENSITIVITIES = {
    "coefficients": ("Weight of the alignment loss", "weight {variant}"),
    "zero_alignment": ("Alignment switched off", "against {reference}"),
    "short_budgets": ("Fewer training updates", "{variant} updates"),
    "vegetation": ("Vegetation columns", "{variant}"),
}


def transfer_parts(
    tasks: list[TaskResults], results: Results, settings: TransferSettings, own: OwnFiles
) -> Iterator[Part]:
    yield methods_part(dict.fromkeys(method for task in tasks for method in task.by_city), own)
    for task in (task for task in tasks if len(task.by_city)):
        yield _methods(task)
        yield _cities(task)
        for parts in (_calibration, _label_budgets, _settings, _sensitivities, _confusion):
            yield from parts(task)
        yield from trust_parts(f"{task.name}: prediction intervals", task.table("trust"))
    if len(composite := where(results.table("transfer/sensitivities"), analysis="composite")):
        text = "A further outcome: the mean of the standardised perception dimensions."
        yield Part(
            "Perception composite", text, [_differences("Against a constant guess", composite, ["method"])]
        )
    yield from _missing_fits(results.table("transfer/fits"))
    yield from _switched_off(settings)


def _axis(metric: str, *, difference: bool = False) -> str:
    direction = "higher" if higher_is_better(metric) else "lower"
    return f"{'difference in ' * difference}{METRICS[metric]}\n({direction} is better)"


def _difference_chart(
    title: str, caption: str, table: pd.DataFrame, rows: str, series: str | None = None
) -> Chart:
    axis = _axis(table["metric"].iloc[0], difference=True)
    return Chart(
        title, caption, table, partial(intervals, rows=rows, series=series, axis=axis, reference=(0, ""))
    )


def _differences(title: str, table: pd.DataFrame, keys: list[str]) -> TextTable:
    caption = "The score less its reference's score, on the cities that both have."
    return TextTable(
        title, caption, table, interval_cells(table, [*keys, "reference", "cities"], signed=True)
    )


def _without_constant(pairs: pd.DataFrame) -> pd.DataFrame:
    """In a figure, its distance from every model would flatten the differences among them."""
    return pairs[(pairs["method"] != "constant") & (pairs["reference"] != "constant")]


def _in_order(table: pd.DataFrame, column: str, order: pd.Index) -> pd.DataFrame:
    return table.sort_values(column, key=order.get_indexer, kind="stable")


def _methods(task: TaskResults) -> Part:
    order = best_first(task.by_city.mean(), task.metric).index
    draw = partial(intervals, rows="method", axis=_axis(task.metric))
    caption = "Means over target cities. These intervals mostly reflect how much cities differ."
    exhibits: list[Exhibit] = [
        Chart("Methods", caption, _in_order(task.scores("methods"), "method", order), draw)
    ]
    paired = _without_constant(task.scores("paired"))
    if len(gains := where(paired, reference="direct")):
        caption = "Paired by city, so these are the intervals by which to compare methods."
        exhibits.append(
            _difference_chart(
                "Difference from direct transfer", caption, _in_order(gains, "method", order), "method"
            )
        )
    if len(leads := where(paired, method="best")):
        caption = f"The deployed model, best, is one seed of {task.deployed}."
        trails = _in_order(turned_about(leads), "method", order)
        exhibits.append(_difference_chart("Difference from the deployed model", caption, trails, "method"))
    scores = _in_order(task.table("methods"), "method", order)
    caption = "Macro-F1 is over the classes that occur in a city's test labels." * ("f1" in task.metric)
    exhibits.append(TextTable("Every metric", caption, scores, interval_cells(scores, ["method", "cities"])))
    more = [
        _differences("Paired differences", task.table("paired"), ["method"]),
        plain_table("Choice of the deployed model", "", task.table("selection").drop(columns="task")),
    ]
    text = ""
    if 1 < len(task.by_city) < FEWEST_CLUSTERS:
        text = (
            f"With only {len(task.by_city)} target cities, these intervals are narrower than they should be."
        )
    return Part(f"{task.name}: methods", text, exhibits, [table for table in more if len(table.numbers)])


def _cities(task: TaskResults) -> Part:
    shown = [x for x in (*_COMPARED_BY_CITY, *task.own) if x in task.by_city] or list(task.by_city)
    order = best_first(task.by_city["best" if "best" in shown else shown[0]], task.metric).index[::-1]
    rows = _in_order(where(task.scores("per_city"), analysis=PRIMARY), "city", order)
    rows = rows[["city", "method", "metric", "value", "seeds"]]
    draw = partial(intervals, rows="city", value="value", series="method", axis=_axis(task.metric))
    chart = Chart("Scores by city", "The worst served come first.", rows[rows["method"].isin(shown)], draw)
    cells = as_text(task.by_city.loc[rows["city"].unique()].reset_index(allow_duplicates=True))
    more = [TextTable(f"Every method's {METRICS[task.metric]} by city", "", rows, cells)]
    if len(variance := task.table("target_variance")):
        caption = "A city whose outcome varies more tends to have a larger error, and a more forgiving R²."
        more.append(plain_table("Test labels by city", caption, variance.drop(columns="task")))
    if len(support := task.table("class_support")):
        counts = support.pivot(index="city", columns="class", values="rows").fillna(0).astype(int)
        more.append(
            TextTable("Test labels by city", "", support, as_text(counts.reset_index(allow_duplicates=True)))
        )
    return Part(f"{task.name}: cities", "", [chart], more)


def _calibration(task: TaskResults) -> Iterator[Part]:
    if task.calibration.empty:
        return
    names = ("local labels", _axis(task.metric, difference=True))
    draw = partial(curves, x="budget", y="mean", series=None, axis_names=names, zero=True)
    text = (
        "The deployed model after streetshift calibrate, less the same model before it, on each city's test "
        "images. The labels are those that streetshift suggest draws from the rest of the city. Fewer "
        "cities can supply a larger budget, so the cities behind the points may differ."
    )
    caption = "A correction is kept only if it helps on the labels themselves."
    yield Part(
        f"{task.name}: calibration",
        text,
        [Chart("Change with local labels", "", task.calibration, draw)],
        [plain_table("Every city and budget", caption, task.scores("calibration").drop(columns="task"))],
    )


def _label_budgets(task: TaskResults) -> Iterator[Part]:
    budgets = task.table("label_budgets").sort_values(["parent", "budget"])
    if budgets.empty:
        return
    exhibits: list[Exhibit] = []
    if len(estimated := where(budgets, metric=task.metric, status="estimated")):
        names = ("local labels", _axis(task.metric, difference=True))
        draw = partial(curves, x="budget", y="mean", series="parent", axis_names=names, zero=True)
        exhibits.append(Chart("Change with local labels", "", estimated, draw))
    cells = interval_cells(budgets, ["parent", "budget", "cities"], signed=True)
    text = (
        f"{CONTINUATION} A trained network goes on learning with some of the target city's labels, and is "
        "compared with the same training without them. Fewer cities can supply a larger budget, so the "
        "cities behind the points may differ."
    )
    yield Part(
        f"{task.name}: continued training", text, [*exhibits, TextTable("Every budget", "", budgets, cells)]
    )


def _settings(task: TaskResults) -> Iterator[Part]:
    rows = task.scores("spatial").astype({"method": "category"})
    if rows.empty:
        return
    cities = task.scores("per_city")
    cities = cities[cities["analysis"].isin([PRIMARY, "spatial"])]
    cities = cities[cities["method"].isin(where(cities, analysis="spatial")["method"])]
    levels = cities.groupby(["setting", "method", "metric"], as_index=False, sort=False)["value"]
    levels = levels.agg(["mean", "count"])
    levels = levels.rename(columns={"count": "cities"}).astype({"method": rows["method"].dtype})
    draw = partial(intervals, rows="setting", series="method", axis=_axis(task.metric))
    exhibits = [Chart("Score in each setting", "Means over the cities that a setting can use.", levels, draw)]
    gains = _without_constant(where(rows, reference="direct"))
    gains = gains[gains["method"].isin(gains.loc[~gains["setting"].isin([PRIMARY, "all"]), "method"])]
    if len(gains):
        caption = "The row all averages each city over the settings, and still counts it once."
        exhibits.append(
            _difference_chart("Difference from direct transfer", caption, gains, "setting", "method")
        )
    if len(moved := rows[rows["reference"] != "direct"]):
        caption = "A setting that holds out another side of the city also has other test images."
        exhibits.append(
            _difference_chart("Difference from the primary setting", caption, moved, "setting", "method")
        )
    text = "The same methods, with another held-out side of each city or another buffer."
    more = [_differences("Every difference", task.table("spatial"), ["setting", "method"])]
    yield Part(f"{task.name}: spatial settings", text, exhibits, more)


def _sensitivities(task: TaskResults) -> Iterator[Part]:
    rows = task.scores("sensitivities").astype({"method": "category"})
    if rows.empty:
        return
    charts = []
    for name, group in rows.groupby("analysis", sort=False):
        title, label = _SENSITIVITIES.get(name, (name, "{variant}"))
        group = group.assign(change=[label.format(**row) for _, row in group.iterrows()])
        caption = f"Over {counted(group['cities'].min(), 'city', 'cities')}."
        charts.append(_difference_chart(title, caption, group, "change", "method"))
    text = "Each variant less the primary fit of the same method. These are checks, and not a search."
    more = [_differences("Every difference", task.table("sensitivities"), ["analysis", "method", "variant"])]
    yield Part(f"{task.name}: sensitivities", text, charts, more)


def _confusion(task: TaskResults) -> Iterator[Part]:
    counts = task.table("confusion")
    if counts.empty:
        return
    classes = sorted({*counts["actual"], *counts["predicted"]})
    every_cell = pd.MultiIndex.from_product([classes, classes], names=["actual", "predicted"])
    names = ("predicted class", "true class", "share of the true class")
    draw = partial(
        heatmap, rows="actual", columns="predicted", value="share", axis_names=names, limits=(0, 1)
    )
    charts = {}
    for method, rows in counts[counts["method"] != "constant"].groupby("method"):
        cells = rows.set_index(["actual", "predicted"])["rows"].reindex(every_cell, fill_value=0)
        shares = cells / cells.groupby("actual").transform("sum")
        charts[method] = Chart(method, "", pd.DataFrame({"rows": cells, "share": shares}).reset_index(), draw)
    opened = [charts.pop(method) for method in ("best", "direct", *task.own) if method in charts]
    text = "Over all target cities, averaged over seeds. Each row sums to one; a blank row has no test image."
    yield Part(f"{task.name}: confusion matrices", text, opened, list(charts.values()))


def _switched_off(settings: TransferSettings) -> Iterator[Part]:
    analyses = {
        "transfer.continuation.parents (continued training)": settings.continuation.parents,
        "transfer.partition.further (spatial settings)": settings.partition.further,
        "transfer.sensitivities.run (sensitivities)": settings.sensitivities.run,
    }
    if off := [name for name, chosen in analyses.items() if not chosen]:
        yield Part("Analyses that did not run", f"To add them, set {listed(off)}.")


def _missing_fits(fits: pd.DataFrame) -> Iterator[Part]:
    missing = fits[fits["status"] != "fitted"]
    if len(missing):
        keys = ["analysis", "task", "method", "variant"]
        reasons = missing.groupby(
            [*keys, missing["status"].str.replace(r"\d[\d,]*", "N", regex=True)], dropna=False
        )
        shown = reasons.agg(fits=("status", "size"), example=("status", "first")).reset_index(keys)
        table = plain_table(
            "Every reason", "metrics/transfer/fits.csv lists each fit.", shown.reset_index(drop=True)
        )
        yield Part(
            "Fits that were not made", f"{len(missing):,} of {len(fits):,} planned fits.", more=[table]
        )
