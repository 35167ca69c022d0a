"""The columns of a survey's table: the names that `--columns` takes, and those that describe who answered."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import pandas as pd

from streetshift.settings.columns import Reading
from streetshift.sources.names import matching, name_words, normal_name
from streetshift.sources.tables import Table

VOTE_ROLES = ("left", "right", "winner", "loser", "dimension", "timestamp", "valid", "rater")
# As in `--columns dimension=none`: no column has this role, whatever its name or values suggest.
NO_COLUMN = "none"

RATER_WORDS = frozenset(
    {
        *("rater", "voter", "user", "username", "respondent", "participant", "subject", "person", "worker"),
        *(
            "annotator",
            "labeler",
            "labeller",
            "judge",
            "coder",
            "reviewer",
            "observer",
            "evaluator",
            "expert",
        ),
    }
)
NUMBERING_WORDS = frozenset({"id", "uid", "uuid", "uniqueid", "no", "nr", "num", "number", "code"})
# Of who answered, on what and how.
TRAIT_WORDS = frozenset(
    {
        *("gender", "sex", "age", "male", "female", "man", "woman", "education", "nationality", "language"),
        *("device", "browser", "platform", "os", "mobile", "desktop", "tablet", "ip"),
        *("duration", "seconds", "ms", "rt", "confidence"),
    }
)
CIRCUMSTANCE_WORDS = RATER_WORDS | TRAIT_WORDS | {"session", "trial", "round", "wave", "repeat", "order"}

_VALID, _INVALID = ("valid", "is_valid"), ("invalid", "is_invalid", "rejected", "spam", "is_spam")
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


def plain_words(text: str) -> list[str]:
    """Without digits, so that `voter12` is a voter."""
    return name_words(re.sub(r"\d+", " ", text))


def given_column(reading: Reading, role: str) -> str | None:
    return next((reading.columns[name] for name in matching([role], reading.columns)), None)


def is_ruled_out(table: Table, role: str) -> bool:
    return normal_name(given_column(table.reading, role) or "") == NO_COLUMN


def find_role(table: Table, *spellings: str) -> str | None:
    return None if is_ruled_out(table, spellings[0]) else table.find(*spellings)


def as_far_as_it_fits(table: Table) -> Table:
    """One mapping serves a manifest and the tables beside it, and each has only some of the columns."""
    columns = {
        role: column
        for role, column in table.reading.columns.items()
        if column and (normal_name(column) == NO_COLUMN or matching([column], table.columns))
    }
    return table.read_with(Reading(columns=dict(columns), ranges=table.reading.ranges))


def names_a_rater(column: str) -> bool:
    """`worker_id` and `n_raters` do, and `user_rating` does not."""
    parts = [word for word in plain_words(column) if word not in {*NUMBERING_WORDS, "name"}]
    return bool(parts) and parts[-1].removesuffix("s") in RATER_WORDS


def find_rater(table: Table) -> str | None:
    if given_column(table.reading, "rater"):
        return find_role(table, "rater")
    # A subject may be a topic too.
    return min(filter(names_a_rater, table.columns), key=lambda c: "subject" in plain_words(c), default=None)


def read_flags(table: Table, column: str, ignored: pd.Series | None = None, remedy: str = "") -> pd.Series:
    text = table.labels(column).str.lower().str.removesuffix(".0")
    text = text if ignored is None else text.mask(ignored)
    table.refuse(
        column, text.notna() & ~text.isin(_FLAGS), f"is neither true nor false. Write one of those{remedy}."
    )
    return text.map(_FLAGS).astype("boolean")


def find_validity(table: Table) -> str | None:
    return find_role(table, *_VALID, *_INVALID)


def marked_invalid(table: Table, ignored: pd.Series | None = None) -> pd.Series:
    if not (column := find_validity(table)):
        return pd.Series(False, index=table.cells.index)
    flags = read_flags(table, column, ignored, f", or give --columns valid={NO_COLUMN}")
    marks_the_bad = bool(matching(_INVALID, [column])) and not given_column(table.reading, "valid")
    return (flags == marks_the_bad).fillna(False).astype(bool)


def one_row_a_photo(
    table: Table, key: str, described: Iterable[str], numeric: Collection[str | None]
) -> Table:
    """The rows of one id are ratings of it, and must agree in the `described` columns."""
    ids = table.ids(key)
    if not (later := ids.duplicated() & ids.notna()).any():
        return table
    firsts = {}
    for column in described:
        values = table.numbers(column) if column in numeric else table.text(column)
        differs = values.notna() & ids.notna() & (values != values.groupby(ids).transform("first"))
        table.refuse(key, differs, f"is the id of an earlier row too, with another {column!r}.")
        firsts[column] = table.cells[column].groupby(ids).transform("first")
    return replace(table, cells=table.cells.assign(**firsts)[~later])
