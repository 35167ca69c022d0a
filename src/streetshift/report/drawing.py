"""The look that all figures share, and turning a figure into a file."""

import io
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any, Literal

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Format = Literal["svg", "pdf"]

# One panel a figure, this narrow, is legible on a phone and fits a paper's column.
WIDTH = 4.0
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"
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


def panel(height: float, width: float = WIDTH) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def look(series: int) -> dict[str, Any]:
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


def render(draw: Callable[[], Figure], kind: Format, *, synthetic: bool) -> tuple[bytes, float, float]:
    """The file, and its width and height in inches. The user's matplotlibrc plays no part."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        if synthetic:
            figure.supxlabel("Synthetic data", x=0.99, ha="right", fontsize=7, color=GREY)
        # Left in place, the layout engine would have the figure drawn twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        file = io.BytesIO()
        figure.savefig(file, format=kind, dpi=200, metadata=_TIMELESS[kind])
    return file.getvalue(), figure.get_figwidth(), figure.get_figheight()
