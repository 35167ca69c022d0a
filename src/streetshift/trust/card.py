"""Model cards, in Markdown."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from streetshift.runtime.files import write_bytes

CARD = "MODEL_CARD.md"
SYNTHETIC_WARNING = "**This model was trained on synthetic data. It says nothing about real streets.**"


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


def write_card(folder: Path, title: str, sections: Mapping[str, str], *, synthetic: bool) -> None:
    parts = [f"# {title}", *([SYNTHETIC_WARNING] if synthetic else [])]
    parts += [f"## {heading}\n\n{text}" for heading, text in sections.items()]
    write_bytes(folder / CARD, ("\n\n".join(parts) + "\n").encode())
