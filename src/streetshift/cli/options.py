"""Options that mean the same on every command: how to read a table, and what may be replaced."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from streetshift.errors import UserError

if TYPE_CHECKING:
    from streetshift.settings.columns import Range

ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--columns", metavar="NAME=COLUMN", help="What your table calls a column, as in lat=Y. Repeatable."
    ),
]
RangeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--range",
        metavar="COLUMN=LOW..HIGH",
        help="The values that a column can hold, as in safe=0..10; others are missing. Repeatable.",
    ),
]
OutcomesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--outcomes",
        metavar="OUTCOME=WORD",
        help="What your votes call left, right, equal or skip, as in left=A. Repeatable.",
    ),
]
ScaleOption = Annotated[
    tuple[float, float] | None,
    typer.Option("--scale", metavar="LOWEST HIGHEST", help="The scale that your labels were given on."),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace an output even if it is another's, or has been changed.")
]
_OUTCOMES = ("left", "right", "equal", "skip")


def parse_columns(given: list[str] | None) -> dict[str, str]:
    return dict(_pairs(given, "--columns takes NAME=COLUMN, such as lat=Y"))


def parse_ranges(given: list[str] | None) -> dict[str, "Range"]:
    form = "--range takes COLUMN=LOW..HIGH, such as safe=0..10 or income=0.."
    ranges = {}
    for column, text in _pairs(given, form):
        try:
            low, high = (float(end) if end.strip() else None for end in text.split(".."))
        except ValueError as error:
            raise UserError(f"{form}, not {column}={text}.") from error
        ranges[column] = low, high
    return ranges


def parse_outcomes(given: list[str] | None) -> dict[str, str]:
    """Each of the user's words, with its outcome."""
    form = f"--outcomes takes OUTCOME=WORD, where OUTCOME is one of {', '.join(_OUTCOMES)}"
    words = {}
    for outcome, word in _pairs(given, form):
        if outcome.lower() not in _OUTCOMES:
            raise UserError(f"{form}, not {outcome}={word}.")
        words[word] = outcome.lower()
    return words


def _pairs(given: list[str] | None, form: str) -> Iterator[tuple[str, str]]:
    for text in given or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise UserError(f"{form}, not {text!r}.")
        yield name, value
