"""The columns of a survey's table: the names that `--columns` takes, and those that describe who answered."""

import re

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
# Of who answered, on what and when.
CIRCUMSTANCE_WORDS = RATER_WORDS | {
    *("gender", "sex", "age", "male", "female", "man", "woman", "education", "nationality", "language"),
    *("device", "browser", "platform", "os", "mobile", "desktop", "tablet", "ip"),
    *(
        "session",
        "trial",
        "round",
        "wave",
        "repeat",
        "order",
        "duration",
        "seconds",
        "ms",
        "rt",
        "confidence",
    ),
}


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
    return next(filter(names_a_rater, table.columns), None)
