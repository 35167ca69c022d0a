"""One function a kind of figure, and the look that they share. Each draws its table in the table's order."""

import io
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Format = Literal["svg", "pdf"]

# One panel a figure, this narrow, is legible on a phone and fits a paper's column.
_WIDTH = 4.0
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_GREY = "#777777"
_MARKERS = "osD^v+x<>*ph"
_PRIVATE_USE = 0xF0000
_STYLE: Any = {
    "font.size": 9,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "legend.columnspacing": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "lines.markersize": 4.5,
    # A name with two dollar signs is not a formula.
    "text.parse_math": False,
    # Text stays text, which can be searched and edited, and which the browser can draw in any script.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "streetshift",
}
_TIMELESS = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
# With more cells a side than this, the figures no longer fit in them.
_MOST_ANNOTATED = 8


def render(draw: Callable[[], Figure], kind: Format, *, synthetic: bool) -> tuple[bytes, float, float]:
    """The file, and its width and height in inches. The user's matplotlibrc plays no part."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        if synthetic:
            figure.supxlabel("Synthetic data", x=0.99, ha="right", fontsize=7, color=_GREY)
        # Left in place, the layout engine would have the figure drawn twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=200, metadata=_TIMELESS[kind])
    return file.getvalue(), figure.get_figwidth(), figure.get_figheight()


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
        line = axes.axvline(reference[0], color=_GREY, linestyle="--", linewidth=1)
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
        axes.axhline(0, color=_GREY, linestyle="--", linewidth=1)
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
    figure, axes = panel(height, max(_WIDTH, 1.7 + 0.15 * len(across)))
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
            row.gap, row.spearman, linestyle="", ms=7, fillstyle="none", mew=1.4, **_look(number)
        )
    front = table[table["pareto"]].sort_values("gap")
    (entries["Pareto front"],) = axes.plot(front["gap"], front["spearman"], ":", color=_GREY, zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    _finish(axes, "gap between cities (lower is fairer)", "Spearman")
    legend(figure, entries)
    return figure


def agreement(table: pd.DataFrame, *, unit: str) -> Figure:
    """`predicted` against `observed`, about the line on which they are equal."""
    figure, axes = panel(3.2)
    axes.plot(table["observed"], table["predicted"], ".", color=COLOURS[0], alpha=0.5, mew=0, rasterized=True)
    middle = float(np.median(table["observed"]))
    axes.axline((middle, middle), slope=1, color=_GREY, linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    suffix = f" ({label(unit)})" if unit else ""
    _finish(axes, f"observed{suffix}", f"predicted{suffix}")
    return figure


def _series(table: pd.DataFrame, column: str | None) -> list[tuple[object, pd.DataFrame, dict[str, Any]]]:
    """Each series' name, rows and look. Figures that share a categorical column share its looks."""
    if column is None:
        return [("", table, _look(0))]
    values = table[column]
    names = values.cat.categories if values.dtype == "category" else values.unique()
    groups = ((name, table[values == name], _look(number)) for number, name in enumerate(names))
    return [group for group in groups if len(group[1])]


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(True)


def panel(height: float, width: float = _WIDTH) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def _look(series: int) -> dict[str, Any]:
    """Shape as well as colour tells series apart."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": _MARKERS[series % len(_MARKERS)]}


def label(name: object, width: int = 24, lines: int = 1) -> str:
    """A user's text, cut to fit, and without the control characters that XML forbids."""
    text = re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", str(name))
    # A letter and its vowel marks count as one, and are never parted: a private-use character stands in.
    letters = _letters(text)
    marked = dict.fromkeys(letter for letter in letters if len(letter) > 1)
    stand_ins = {letter: chr(_PRIVATE_USE + number) for number, letter in enumerate(marked)}
    text = "".join(stand_ins.get(letter, letter) for letter in letters)
    wrapped = textwrap.wrap(text, width) if lines > 1 else [text]
    # The middle goes: long names tend to differ at their ends.
    if len(last := " ".join(wrapped[lines - 1 :])) > width:
        wrapped[lines - 1 :] = [f"{last[: width // 2]}…{last[-(width // 2 - 1) :]}"]
    return "\n".join(wrapped).translate({ord(stand_in): letter for letter, stand_in in stand_ins.items()})


def _letters(text: str) -> list[str]:
    letters: list[str] = []
    for character in text:
        if letters and unicodedata.category(character).startswith("M"):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def legend(figure: Figure, entries: dict[Any, Any], columns: int = 0) -> None:
    """Above the panel, by default in as many columns as fit. The figure grows to make room."""
    names = [label(name, 34) for name in entries]
    columns = columns or max(1, int(figure.get_figwidth() / (0.42 + 0.066 * max(map(len, names)))))
    figure.legend(entries.values(), names, loc="outside upper center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.19 * -(-len(names) // columns))
