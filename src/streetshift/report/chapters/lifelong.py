"""The lifelong study's tables and figures. Their numbers are those of their counterparts in the paper."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from streetshift.report.chapters.lifelong_findings import deployed_method, ranked_methods, score_cells
from streetshift.report.chapters.trust import trust_parts
from streetshift.report.charts import curves, heatmap, intervals, trade_off
from streetshift.report.document import Chart, Exhibit, Part, Picture, TextTable
from streetshift.report.results import Results, where
from streetshift.report.wording import (
    OwnFiles,
    heading,
    interval,
    listed,
    methods_part,
    plain_table,
    spread_out,
    with_spread,
)
from streetshift.settings.lifelong import LifelongSettings

INTRODUCTION = (
    "A model learns how streets are perceived, one city after another, and may keep few photos from earlier "
    "cities. BWT is the later change on earlier cities, so forgetting is negative; FWT is the score on a "
    "city just before its turn. The gap is the standard deviation of Spearman over cities. A ± is the "
    "deviation over seeds, not an interval. Table and figure numbers name counterparts in the HVSP-LL paper; "
    "every value is from this run."
)
_SIDE_BY_SIDE = ("derpp", "hvsp_ll")
_METRICS = ["spearman", "mae", "bwt", "gap"]
_WEIGHTS = ["equity_weight", "retention_weight", "spread_weight"]


def lifelong_parts(results: Results, settings: LifelongSettings, own: OwnFiles) -> Iterator[Part]:
    methods = ranked_methods(results)

    def ranked(name: str) -> pd.DataFrame:
        order = pd.Index(methods["method"]).get_indexer
        return results.table(f"lifelong/{name}").sort_values("method", key=order, kind="stable")

    yield methods_part(methods["method"], own)
    yield _methods(methods, ranked("sizes"), ranked("votes"))
    yield _dimensions(ranked("dimensions"))
    yield _held_out(ranked("held_out"))
    yield _matrices(ranked("matrix"), deployed_method(results), own)
    yield _equity(methods, ranked("cities"), ranked("deciles"))
    yield from _experiments(results, settings.experiments)
    if settings.folds.run:
        yield _folds(results.table("lifelong/folds"))
    yield from trust_parts("Prediction intervals", results.optional_table("lifelong/trust"))
    if "hvsp_ll" in settings.methods and settings.explain.photos:
        yield _explanations(results)


def _methods(methods: pd.DataFrame, sizes: pd.DataFrame, votes: pd.DataFrame) -> Part:
    methods = methods.merge(sizes, on="method")
    cells = score_cells(methods, "method", ["spearman", "mae", "bwt", "fwt", "gap", "worst_city"])
    cells = cells.assign(seeds=methods["seeds"].map(str), kept=methods["kept_share"].map("{:.0%}".format))
    caption = (
        "MAE is on a scale of 0 to 1. Kept is the share of photos that a method stores: one that keeps "
        "nearly all can hardly forget."
    )
    table = TextTable("Table 1. After the last city", caption, methods, cells)
    more = [plain_table("Parameters and kept photos", "", sizes)]
    if len(votes):
        cells = spread_out(votes, ["method"], "dimension", with_spread(votes, "pairwise_accuracy"))
        caption = "The share of decisive votes between two test photos whose winner scores higher."
        more.append(TextTable("Agreement with votes", caption, votes, cells))
    return Part("Results", "", [table], more)


def _spearman_map(rows: str, columns: str, names: tuple[str, str], scale: pd.Series) -> partial[Figure]:
    """Maps that are read side by side share the colour scale."""
    limits = (scale.min(), scale.max()) if scale.notna().any() else None
    return partial(
        heatmap, rows=rows, columns=columns, value="spearman", axis_names=(*names, "Spearman"), limits=limits
    )


def _dimensions(dimensions: pd.DataFrame) -> Part:
    draw = _spearman_map("method", "dimension", ("dimension", "method"), dimensions["spearman"])
    captions = {"clean": "", "degraded": "A share of the test photos is blurred and shifted in exposure."}
    charts = [
        Chart(f"Figure 2{letter}. Spearman on {condition} photos", captions[condition], rows, draw)
        for letter, (condition, rows) in zip("ab", dimensions.groupby("condition"), strict=False)
    ]
    return Part("Dimensions", "", charts)


def _held_out(rows: pd.DataFrame) -> Part:
    if rows.empty:
        return Part("Unseen cities", "No city was held out: see lifelong.stream.held_out.")
    text = "A second run leaves these cities out, and is scored on their test photos."
    cells = spread_out(rows, ["method"], "city", with_spread(rows, "spearman"))
    return Part("Unseen cities", text, [TextTable("Table 3. Spearman on held-out cities", "", rows, cells)])


def _matrices(matrix: pd.DataFrame, deployed: str | None, own: OwnFiles) -> Part:
    draw = _spearman_map("trained_on", "city", ("scored on", "after learning"), matrix["spearman"])
    stream = pd.Index(matrix.sort_values("step")["trained_on"].unique())
    charts = {
        method: Chart(
            f"Figure 4. {method}",
            "",
            rows.sort_values("city", key=stream.get_indexer).sort_values("step", kind="stable"),
            draw,
        )
        for method, rows in matrix.groupby("method", sort=False)
    }
    # The project's own and the paper's two, after the deployed method.
    first = deployed or next(iter(charts))
    opened = [charts.pop(method) for method in (first, *own, *_SIDE_BY_SIDE) if method in charts]
    text = (
        "A row is the model after that city's turn. Above the diagonal are cities not yet seen; a column "
        "that darkens below it is being forgotten."
    )
    return Part("Accuracy matrix", text, opened, list(charts.values()))


def _equity(methods: pd.DataFrame, cities: pd.DataFrame, deciles: pd.DataFrame) -> Part:
    def by_method(value: str, axis: str, series: str | None = None) -> partial[Figure]:
        return partial(intervals, rows="method", value=value, axis=axis, series=series)

    def beside(names: dict[str, str]) -> pd.DataFrame:
        return methods[["method", *names]].rename(columns=names).melt("method", var_name="of")

    exhibits: list[Exhibit] = [
        Chart("Figure 5a. Spearman by city", "One dot a city.", cities, by_method("spearman", "Spearman"))
    ]
    if len(deciles):
        draw = partial(
            curves, x="decile", y="mae", series="method", axis_names=("decile (1 is the lowest)", "MAE")
        )
        exhibits.append(Chart("Figure 5b. Error by socio-economic decile", "", deciles, draw))
    exhibits += [
        Chart(
            "Figure 5c. The worst city",
            "",
            methods[["method", "worst_city", "worst_city_sd", "seeds"]],
            by_method("worst_city", "Spearman in the worst city"),
        ),
        Chart(
            "Figure 5d. Distance between cities' scores",
            "Cities really differ, so the aim is the human scores' distance, not zero.",
            beside({"wasserstein": "predicted scores", "human_wasserstein": "human scores"}),
            by_method("value", "mean Wasserstein distance", "of"),
        ),
        Chart(
            "The gap, and what noise would cause",
            "The noise figure treats photos as independent, so it errs low.",
            beside({"gap": "measured", "noise_gap": "from noise alone"}),
            by_method("value", "gap between cities", "of"),
        ),
    ]
    cells = spread_out(cities, ["city"], "method", with_spread(cities, "spearman"))
    text = (
        ""
        if len(deciles)
        else "Figure 5b, error by decile, is not available: photos.indicator gives no values."
    )
    return Part("Equity", text, exhibits, [TextTable("Spearman of every method by city", "", cities, cells)])


def _experiments(results: Results, switched_on: Sequence[str]) -> Iterator[Part]:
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
        TextTable("Table 2. One component removed", "", rows, score_cells(rows, "variant", _METRICS)),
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
    return Part(
        "City order", "The first row is the set order.", [TextTable("Shuffled orders", "", rows, cells)]
    )


def _folds(folds: pd.DataFrame) -> Part:
    gains = folds.rename(columns={"gain": "mean", "gain_low": "low", "gain_high": "high"})
    table = plain_table("Repeated spatial folds", "", folds[["learner", "spearman", "worst_city"]])
    cells = table.cells.assign(**{"less probe": [interval(row, signed=True) for _, row in gains.iterrows()]})
    text = "On training and validation photos only, with intervals over spatial blocks."
    return Part("The analytic learner against the probe", text, [TextTable(table.title, "", folds, cells)])


def _explanations(results: Results) -> Part:
    def picture(title: str, caption: str, file: str, numbers: pd.DataFrame) -> Picture:
        png = results.content(f"metrics/lifelong/explanations/{file}")
        return Picture(title, caption, numbers.drop(columns="file").convert_dtypes(), png)

    scores, shares, patches, tops = (
        results.optional_table(f"lifelong/explanations/{name}")
        for name in ("scores", "shares", "patches", "top_patches")
    )
    panels = {"scores": scores, "share of the photo": shares, "strongest anchor": patches}
    drawn = pd.concat(panels, names=["panel"]).reset_index("panel").reset_index(drop=True)
    photos = []
    for file, rows in drawn.groupby("file", sort=False):
        caption = f"In {rows['city'].iloc[0]}." if "city" in rows else ""
        photos.append(picture(f"Figure 7. Photo {rows['image_id'].iloc[0]}", caption, file, rows))
    # Older results name the anchors, but not the patches that stand for them.
    tops = tops if len(tops) else shares[["tier", "anchor"]].drop_duplicates().assign(file="")
    anchors = [
        picture(f"Top patches of the {tier} anchors", "", f"anchors-{tier}.png", rows)
        for tier, rows in tops.groupby("tier", sort=False)
    ]
    text = "How hvsp_ll divides a test photo among its anchors. Photos are chosen by hash, not by eye."
    return Part("Explanations", text, photos[:1], [*photos[1:], *anchors])
