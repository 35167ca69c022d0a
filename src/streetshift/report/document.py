"""What a report holds, whatever it is written as."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Exhibit:
    title: str
    caption: str
    numbers: pd.DataFrame


@dataclass(frozen=True)
class TextTable(Exhibit):
    # `numbers` as a reader sees them: all text, and the first column names the rows.
    cells: pd.DataFrame


@dataclass(frozen=True)
class Chart(Exhibit):
    # It is given `numbers` and no other data, so a figure and its CSV cannot disagree.
    draw: Callable[[pd.DataFrame], Figure]


@dataclass(frozen=True)
class Picture(Exhibit):
    """A PNG that an earlier stage made; `redraw` makes it again as a vector figure, where that has a use."""

    png: bytes
    redraw: Callable[[], Figure] | None = None


@dataclass(frozen=True)
class Part:
    title: str
    text: str
    exhibits: Sequence[Exhibit] = ()
    # Detail that stays closed until the reader asks for it.
    more: Sequence[Exhibit] = ()
    synthetic: bool = False


@dataclass(frozen=True)
class Chapter:
    title: str
    text: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    # A reason not to rely on the model.
    bad: bool = False
    # The terminal shows these, and all bad news.
    brief: bool = False


def bad_news_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: not finding.bad)


@dataclass(frozen=True)
class Summary:
    """What the reader meets first about one study, or about one of its tasks."""

    title: str
    findings: Sequence[Finding]
    # A few rows of text, for the terminal.
    headline: pd.DataFrame
    synthetic: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    summaries: Sequence[Summary]
    chapters: Sequence[Chapter]
    # The studies whose data is generated.
    synthetic: Sequence[str]
