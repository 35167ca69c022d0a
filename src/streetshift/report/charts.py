"""One function a kind of figure. Each draws the table that it is given, in that table's order."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streetshift.report.drawing import COLOURS, GREY, WIDTH, label, legend, look, panel

# With more cells a side than this, the figures no longer fit in them.
_MOST_ANNOTATED = 8


def intervals(
    table: pd.DataFrame,
    *,
    rows: str,
    axis: str,
    value: str = "mean",
    series: str | None = None,
    reference: tuple[float, str] | None = None,
) -> Figure:
    """A dot for each value, on a line from `low` to `high` if the table has those.

    `reference` is the place and the name of a dashed line; the name may be empty.
    """
    names = pd.Index(table[rows].unique())
    groups = _series(table, series)
    # Intervals would hide each other on one line; bare dots are easier to compare there.
    lanes = len(groups) if "low" in table else 1
    labels = [label(name, 24, lines=2 if len(names) <= 20 else 1) for name in names]
    pitch = max(0.33 if any("\n" in text for text in labels) else 0.2, 0.11 * lanes + 0.1)
    figure, axes = panel(0.95 + pitch * len(names))
    entries = {}
    for lane, (name, group, style) in enumerate(groups):
        places = names.get_indexer(group[rows]) + 0.8 * ((lane % lanes + 0.5) / lanes - 0.5)
        if "low" in table:
            axes.hlines(places, group["low"], group["high"], color=style["color"], linewidth=1.4)
        # Hollow, where one dot could hide another.
        fill = "full" if "low" in table else "none"
        (dots,) = axes.plot(group[value], places, linestyle="", fillstyle=fill, mew=1.2, **style)
        if series:
            entries[name] = dots
    if reference:
        line = axes.axvline(reference[0], color=GREY, linestyle="--", linewidth=1)
        entries |= {reference[1]: line} if reference[1] else {}
    axes.set_yticks(range(len(names)), labels)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    # A long list is read far from the axis at its foot.
    axes.tick_params(axis="x", labeltop=len(names) > 20)
    _finish(axes, axis, "")
    if lanes > 1:
        axes.grid(False, axis="y")
        for row in range(0, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    if entries:
        legend(figure, entries)
    return figure


def curves(
    table: pd.DataFrame,
    *,
    x: str,
    y: str,
    series: str | None,
    axis_names: tuple[str, str],
    zero: bool = False,
) -> Figure:
    """A line a series over evenly spaced steps of `x`, with a band from `low` to `high` if there is one."""
    steps = pd.Index(sorted(table[x].unique()))
    figure, axes = panel(2.8)
    entries = {}
    for name, group, style in _series(table, series):
        group = group.sort_values(x)
        places = steps.get_indexer(group[x])
        (entries[name],) = axes.plot(places, group[y], linewidth=1.2, **style)
        if "low" in table:
            axes.fill_between(places, group["low"], group["high"], color=style["color"], alpha=0.12, lw=0)
            axes.vlines(places, group["low"], group["high"], color=style["color"], linewidth=0.8)
    if zero:
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axes.set_xticks(range(len(steps)), [f"{step:g}" for step in steps])
    _finish(axes, *axis_names)
    if series:
        legend(figure, entries)
    return figure


def heatmap(
    table: pd.DataFrame,
    *,
    rows: str,
    columns: str,
    value: str,
    axis_names: tuple[str, str, str],
    limits: tuple[float, float] | None = None,
    decimals: int = 2,
) -> Figure:
    """`axis_names` name the columns, the rows and the colours. A cell that is `chosen` gets a star."""
    down, across = (pd.Index(table[name].unique()) for name in (rows, columns))
    grid = table.pivot(index=rows, columns=columns, values=value).reindex(index=down, columns=across)
    down_labels, across_labels = ([label(name, 18) for name in names] for names in (down, across))
    longest = max(map(len, across_labels))
    upright = longest * len(across) > 28
    annotated = len(across) <= _MOST_ANNOTATED
    height = 1.4 + (0.07 * longest if upright else 0.1) + (0.3 if annotated else 0.15) * len(down)
    figure, axes = panel(height, max(WIDTH, 1.7 + 0.15 * len(across)))
    low, high = limits or (None, None)
    colours = colormaps["cividis"].with_extremes(bad="white")
    image = axes.imshow(
        grid.to_numpy(float), colours, aspect="auto", interpolation="none", vmin=low, vmax=high
    )
    if annotated:
        middle = np.mean(image.get_clim())
        starred = table.reindex(columns=["chosen"], fill_value=False)["chosen"]
        for row, column, cell, star in zip(table[rows], table[columns], table[value], starred, strict=True):
            if pd.notna(cell):
                axes.text(
                    across.get_loc(column),
                    down.get_loc(row),
                    f"{cell:z.{decimals}f}{'*' if star else ''}",
                    color="white" if cell < middle else "black",
                    ha="center",
                    va="center",
                    fontsize=8,
                    in_layout=False,
                )
    axes.set_xticks(range(len(across)), across_labels, rotation=90 if upright else 0)
    axes.set_yticks(range(len(down)), down_labels)
    axes.tick_params(length=0, labelsize=9 if annotated else 8)
    axes.spines[:].set_visible(False)
    axes.set(xlabel=axis_names[0], ylabel=axis_names[1])
    # The aspect keeps the bar equally thick at any width.
    shape: dict[str, Any] = {"location": "top", "aspect": 7 * figure.get_figwidth(), "pad": 0.12 / height}
    figure.colorbar(image, label=axis_names[2], ticks=MaxNLocator(4), **shape)
    return figure


def trade_off(table: pd.DataFrame) -> Figure:
    """Each `variant` by its `gap` and `spearman`, with a line through those on the `pareto` front."""
    figure, axes = panel(2.8)
    entries = {}
    for number, row in enumerate(table.itertuples()):
        (entries[row.variant],) = axes.plot(
            row.gap, row.spearman, linestyle="", ms=7, fillstyle="none", mew=1.4, **look(number)
        )
    front = table[table["pareto"]].sort_values("gap")
    (entries["Pareto front"],) = axes.plot(front["gap"], front["spearman"], ":", color=GREY, zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    _finish(axes, "gap between cities (lower is fairer)", "Spearman")
    legend(figure, entries)
    return figure


def agreement(table: pd.DataFrame, *, unit: str) -> Figure:
    """`predicted` against `observed`, about the line on which they are equal."""
    figure, axes = panel(3.2)
    axes.plot(table["observed"], table["predicted"], ".", color=COLOURS[0], alpha=0.5, mew=0, rasterized=True)
    middle = float(np.median(table["observed"]))
    axes.axline((middle, middle), slope=1, color=GREY, linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    suffix = f" ({label(unit)})" if unit else ""
    _finish(axes, f"observed{suffix}", f"predicted{suffix}")
    return figure


def _series(table: pd.DataFrame, column: str | None) -> list[tuple[object, pd.DataFrame, dict[str, Any]]]:
    """Each series' name, rows and look. Figures that share a categorical column share its looks."""
    if column is None:
        return [("", table, look(0))]
    values = table[column]
    names = values.cat.categories if values.dtype == "category" else values.unique()
    groups = ((name, table[values == name], look(number)) for number, name in enumerate(names))
    return [group for group in groups if len(group[1])]


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(True)
