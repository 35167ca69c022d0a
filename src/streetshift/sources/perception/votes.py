"""Pairwise votes, in any of the public layouts or a plain table of left, right and winner."""

import warnings
from pathlib import Path

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from streetshift.sources.perception.collection import RESERVED, VOTE_COLUMNS
from streetshift.sources.perception.dimensions import PLACE_PULSE_STUDIES, dimension_name
from streetshift.sources.tables import Table, read_table

LEFT = ("left", "left_id", "left_image")
RIGHT = ("right", "right_id", "right_image")
_OUTCOME = ("winner", "choice", "outcome", "score")
_QUESTION = ("dimension", "category", "question", "study_question")
_OUTCOME_WORDS = {"left": "left", "right": "right", "equal": "equal", "tie": "equal", "draw": "equal"}

# The dimension of votes that do not say what was asked.
UNNAMED = "score"


def read_vote_table(path: Path) -> Table:
    """A malformed line is one junk vote among many, and no reason to refuse the file."""
    table = read_table(path, ragged=True)
    first_row = table.columns
    if len(first_row) == 3 and not table.find(*_OUTCOME) and first_row[2].lower() in _OUTCOME_WORDS:
        return read_table(path, header=["left", "right", "winner"], ragged=True)
    return table


def read_votes(table: Table, *, unnamed: str = UNNAMED, by_time: bool = True) -> pd.DataFrame:
    """Every row of `table` as VOTE_COLUMNS: by time where it gives times, else in file order."""
    fix = "Votes need the columns left, right and winner."
    left, right = (table.ids(table.require(*side, fix=fix)) for side in (LEFT, RIGHT))
    winner = table.text(winner_column := table.require(*_OUTCOME, fix=fix))
    named = _side_of(winner, left, right)
    outcome = winner.str.lower().map(_OUTCOME_WORDS).astype("str").fillna(named)
    # Of codes such as 1 and 2, a few would pass for the id of one of the vote's images.
    if (unknown := outcome.isna() & winner.notna()).mean() > 0.5 and named.notna().any():
        table.refuse(winner_column, unknown, "is not left, right, equal or the id of one of the two images.")
    votes = pd.DataFrame({"left": left, "right": right, "outcome": outcome})
    votes["dimension"] = _dimensions(table, unnamed)

    faults = {
        # The table reader fills every cell of such a row with the whole line.
        "malformed_row": (left == right) & (left == winner),
        "missing_image_id": left.isna() | right.isna(),
        "invalid_outcome": outcome.isna(),
        "unknown_question": votes["dimension"].isna(),
        "image_against_itself": left == right,
    }
    reason = pd.Series(None, index=votes.index, dtype="str")
    for fault, found in faults.items():
        reason = reason.mask(found & reason.isna(), fault)
    votes = votes.mask(reason.notna(), axis=0).assign(file=table.path.name, row=votes.index, reason=reason)

    if by_time and (times := _times(table)) is not None:
        # Votes cast in the same instant are ordered by content, so that row order never matters.
        votes = votes.assign(time=times).sort_values(["time", "left", "right", "dimension", "outcome"])
    return votes[list(VOTE_COLUMNS)].astype(VOTE_COLUMNS).reset_index(drop=True)


def _side_of(winner: pd.Series, left: pd.Series, right: pd.Series) -> pd.Series:
    """Some tables give the winner's id in place of its side."""
    return (
        pd.Series(None, index=winner.index, dtype="str")
        .mask(winner == left, "left")
        .mask(winner == right, "right")
    )


def _dimensions(table: Table, unnamed: str) -> pd.Series | str:
    if study := table.find("study_id"):
        known = table.text(study).map(PLACE_PULSE_STUDIES)
        if known.notna().any():
            return known
    if question := table.find(*_QUESTION, "study_id"):
        wordings = table.labels(question)
        names = {text: dimension_name(text) or None for text in wordings.dropna().unique()}
        taken = [text for text, name in names.items() if name in RESERVED]
        table.refuse(question, wordings.isin(taken), "is the name of another column. Reword the question.")
        return wordings.map(names)
    return unnamed


def _times(table: Table) -> pd.Series | None:
    """Sortable times, from dates or from numbers such as Unix time."""
    column = table.find("timestamp", "datetime", "day", "date")
    if column is None:
        return None
    text = table.text(column)
    if text.str.fullmatch(r"\d+(\.\d+)?").mean() > 0.5:
        return pd.to_numeric(text, errors="coerce")
    if column == table.find("day", "date") and (clock := table.find("time")):
        text = text + " " + table.text(clock)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if times.count() > text.count() / 2:
        return times
    if (times := _local_times(table, column, text)) is None:
        print(f"{table.path}: {column!r} does not hold dates, so votes are taken in file order.")
    return times


def _local_times(table: Table, column: str, text: pd.Series) -> pd.Series | None:
    """Dates as a spreadsheet writes them, if the column shows whether the day or the month comes first."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms = {guess_datetime_format(t, first) for t in text.dropna().head(20) for first in (True, False)}
    # No country writes the month first with points.
    usable = sorted(form for form in forms if form and not form.startswith("%m."))
    readings = [pd.to_datetime(text, format=form, errors="coerce", utc=True) for form in usable]
    most = max((times.count() for times in readings), default=0)
    if most <= text.count() / 2:
        return None
    best, *others = (times for times in readings if times.count() == most)
    if any(not best.rank().equals(other.rank()) for other in others):
        cause = (
            "could have its day or its month first. Write times like 2014-07-23 17:52, or delete the column."
        )
        table.refuse(column, best.notna() & (best != others[-1]), cause)
    return best
