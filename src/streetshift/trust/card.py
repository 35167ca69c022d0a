"""The model card, in Markdown: one order of sections, and the wording that holds for every model."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from streetshift.runtime.methods import SOURCE_FILE, MethodCode
from streetshift.trust.intervals import LEVEL, Uncertainty

_SYNTHETIC = "**This model was trained on synthetic data. It says nothing about real streets.**"
_RUNS_CODE = f"""\
**Using this model runs `{SOURCE_FILE}`, a program in this folder that is no part of streetshift.** Read it
before you give `--trust-code`."""
_NOT_FOR = "It is not for decisions about one address or one person."
_NO_RADIUS = "There are too few held-out labels of {}, so an interval is empty and a set has every class."
_LIMITS = (
    f"Nothing guarantees the {LEVEL:.0%} intervals in a city that they were not calibrated in.",
    "`applicable` sees unfamiliar features. It cannot see that the same features mean something else "
    "elsewhere, or that people there judge the same street differently.",
    "Perceived safety is not crime. A perception is an impression of a photo, with its raters' prejudices, "
    "and must not guide policing, lending, insurance or pricing.",
)


@dataclass(frozen=True)
class Card:
    """What one kind of model has to say of itself. Every text is Markdown, so a user's needs `literal`."""

    title: str
    synthetic: bool
    method: MethodCode
    outcomes: Sequence[Uncertainty]
    scores: str
    # Follows the method's name.
    model: str
    data: str
    # Further sections, by heading.
    details: Mapping[str, str]
    use: str
    limits: Sequence[str]
    keeps: str

    def markdown(self) -> str:
        warnings = {_SYNTHETIC: self.synthetic, _RUNS_CODE: self.method.source is not None}
        limits = [*_LIMITS, *self.limits]
        if lacking := [literal(outcome.name) for outcome in self.outcomes if math.isnan(outcome.radius)]:
            limits.insert(0, _NO_RADIUS.format(", ".join(lacking)))
        sections = {
            "How well it does": self.scores,
            "Model": f"Method: {literal(self.method.name)}. {self.model}",
            "Data": self.data,
            **self.details,
            "Intended use": f"{self.use} {_NOT_FOR}",
            "Limits": bullets(limits),
            "What it keeps": self.keeps,
        }
        parts = [f"# {self.title}", *(text for text, holds in warnings.items() if holds)]
        parts += [f"## {heading}\n\n{text}" for heading, text in sections.items()]
        return "\n\n".join(parts) + "\n"


def literal(text: object) -> str:
    """A user's text, such as a city's name, with nothing in it that Markdown or HTML would act on."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(str(text).split()))


def markdown_table(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:.3g}" if isinstance(value, float) else literal(value)

    header = [str(name).replace("_", " ") for name in table.columns]
    lines = [
        map(cell, header),
        ["---"] * len(header),
        *(map(cell, row) for row in table.itertuples(index=False)),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
