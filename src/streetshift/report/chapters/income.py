"""What the income study found, with its tables, figures and maps."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from streetshift.report.charts import agreement, intervals
from streetshift.report.document import (
    Chart,
    Exhibit,
    Finding,
    Part,
    Picture,
    Summary,
    TextTable,
    bad_news_first,
)
from streetshift.report.evidence import against_constant, no_gain
from streetshift.report.results import Results, where
from streetshift.report.wording import (
    as_text,
    counted,
    heading,
    interval_cells,
    name_outcome,
    number,
    plain_table,
)
from streetshift.settings.income import IncomeSettings
from streetshift.spatial.tract_maps import draw_maps

INTRODUCTION = (
    "A model learns a census outcome from the street images of one area's tracts, and predicts it in another "
    "area. The constant model guesses one value for every tract. Intervals resample spatial blocks of tracts."
)
_TRACTS = "metrics/income/tracts.gpkg"


def _read_scores(results: Results) -> pd.DataFrame:
    return results.table("income/scores", text=("not_estimable", "model", "scale", "metric"))


def _primary_scores(scores: pd.DataFrame, settings: IncomeSettings) -> pd.DataFrame:
    return where(scores, outcome=settings.outcomes[0], window=settings.windows[0], scale="original")


def income_summary(results: Results, settings: IncomeSettings) -> Summary:
    scores = _read_scores(results)
    primary = _primary_scores(scores, settings)
    findings = bad_news_first(
        direction_finding(direction, rows, settings.unit)
        for direction, rows in primary.groupby("direction", sort=False)
    )
    findings.append(Finding("Settlements (FCUs)", _feasibility(results.json("metrics/income/coverage.json"))))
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


def _feasibility(coverage: dict[str, Any]) -> str:
    if coverage["status"] == "feasible":
        return (
            "Every area has enough imagery of its settlements to try classifying them. None was classified."
        )
    return f"Classifying them is {coverage['status'].replace('_', ' ')}. {coverage['reason']}"


def income_parts(results: Results, settings: IncomeSettings) -> Iterator[Part]:
    scores = _read_scores(results)
    primary = _primary_scores(scores, settings)
    yield _scores(scores, primary, settings.unit)
    if len(primary):
        yield from _maps(results, primary, settings)
    yield _settlements(results.json("metrics/income/coverage.json"))


def _scores(scores: pd.DataFrame, primary: pd.DataFrame, unit: str) -> Part:
    exhibits: list[Exhibit] = []
    more = []
    estimated = scores[scores["not_estimable"] == ""].astype({"tracts": int})
    if len(primary):
        by_direction, suffix = partial(intervals, rows="direction", series="model"), f" ({unit})" * bool(unit)
        # Last, so that each fitted model has the same colour in both figures.
        primary = estimated.loc[primary.index].sort_values(
            "model", key=lambda names: names == "constant", kind="stable"
        )
        gains = partial(by_direction, axis=f"difference in MAE{suffix}", reference=(0, "constant"))
        exhibits += [
            Chart("Error", "", where(primary, metric="mae"), partial(by_direction, axis=f"MAE{suffix}")),
            Chart(
                "Difference from a constant guess",
                "Below zero, the images help.",
                where(primary, metric="mae_minus_constant"),
                gains,
            ),
            TextTable(
                "Every metric",
                "",
                primary,
                interval_cells(primary.sort_index(), ["direction", "model", "tracts"]),
            ),
        ]
    if len(estimated):
        cells = interval_cells(estimated, ["direction", "outcome", "window", "scale", "model", "tracts"])
        more.append(TextTable("Every outcome, window and scale", "", estimated, cells))
    if len(missing := scores.drop(index=estimated.index)):
        reasons = missing[["direction", "outcome", "window", "not_estimable"]]
        exhibits.append(plain_table("Not estimable", "", reasons.rename(columns={"not_estimable": "reason"})))
    return Part("Each direction", "", exhibits, more)


def _maps(results: Results, primary: pd.DataFrame, settings: IncomeSettings) -> Iterator[Part]:
    layers = gpd.read_file(results.path(_TRACTS)).groupby(["source", "area"], sort=False)
    # The stage numbered its files in the order in which it wrote the layers.
    for position, ((source, area), layer) in enumerate(layers, start=1):
        direction, maps, scatters = f"{source} to {area}", [], []
        errors = where(primary, direction=direction, metric="mae_minus_constant").sort_values("mean")
        for model in errors["model"]:
            tracts = layer.rename(columns={f"{model}_{name}": name for name in ("predicted", "residual")})
            numbers = pd.DataFrame(tracts[["tract_id", "lat", "lon", "observed", "predicted", "residual"]])
            title = f"{settings.outcomes[0]} in {area}: {model} fitted in {source}"
            redraw = partial(draw_maps, tracts, title, settings.unit, settings.scale)
            (png,) = Path("metrics/income/maps").glob(f"{position}-*-{model}.png")
            maps.append(Picture(f"Maps for {model}", "", numbers, results.content(png.as_posix()), redraw))
            caption = "One dot a tract. On the dashed line, the prediction is right."
            draw = partial(agreement, unit=settings.unit)
            scatters.append(Chart(f"Predicted against observed for {model}", caption, numbers.dropna(), draw))
        if maps:
            yield Part(direction, "", maps[:1], [*maps[1:], *scatters])


def _settlements(coverage: dict[str, Any]) -> Part:
    exhibits = []
    if "areas" in coverage:
        counts = pd.DataFrame(coverage["areas"]).rename_axis("count").reset_index(allow_duplicates=True)
        caption = (
            "Imagery years: {window}. A settlement is covered by {images_per_settlement} images. An area "
            "needs {min_settlements} covered settlements, {min_sequences} sequences in them, and "
            "{min_other_tracts} other tracts."
        ).format(**coverage["criteria"])
        cells = as_text(counts)
        cells.iloc[:, 0] = cells.iloc[:, 0].map(heading)
        exhibits.append(TextTable("Coverage", caption, counts, cells))
    return Part("Favelas and urban communities (FCUs)", _feasibility(coverage), exhibits)
