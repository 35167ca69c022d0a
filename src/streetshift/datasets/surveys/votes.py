"""Pairwise votes: a table of left, right and winner, or of winner and loser."""

import re
import shlex
import warnings
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from streetshift.datasets.surveys.collection import (
    MARKED_INVALID,
    UNKNOWN_WORD,
    VOTE_COLUMNS,
    Wanted,
    dimension_name,
)
from streetshift.datasets.surveys.questions import (
    NO_COLUMN,
    are_questions,
    as_far_as_it_fits,
    find_role,
    marked_invalid,
    read_flags,
    read_questions,
)
from streetshift.errors import UserError
from streetshift.runtime.progress import log
from streetshift.settings.columns import AS_SAVED
from streetshift.tables.formats import PARQUET_SUFFIXES
from streetshift.tables.names import name_words, words
from streetshift.tables.points import GIS_SUFFIXES
from streetshift.tables.table import MISSING_CLASS, Table, TableFile, read_table


def _spellings(*stems: str) -> tuple[str, ...]:
    nouns = ("id", "image", "image_id", "img", "photo", "photo_id", "choice_id", "file", "uuid")
    return (*stems, *(name for s in stems for noun in nouns for name in (f"{s}_{noun}", f"{noun}_{s}")))


_LEFT, _RIGHT = _spellings("left"), _spellings("right")
_LETTERED = [(f"{noun}_{a}", f"{noun}_{b}") for noun in ("image", "img", "photo") for a, b in ("ab", "12")]
_CHOSEN = _spellings("winner", "chosen", "selected", "preferred")
_WINNER = ("winner", "choice", "outcome", "score", *_CHOSEN)
_LOSER = _spellings("loser")
_ANSWER_WORDS = {"answer", "response", "vote", "decision", "selection"}
_TIED = ("tie", "is_tie", "tied", "draw", "is_draw")

# These say nothing of the outcome: `the left one` is left, and `about the same` a tie.
_FILLERS = {"the", "one", "image", "photo", "picture", "side", "is", "are", "about", "both", "they", "a"}
_TIES = ("equal", "equally", "tie", "tied", "draw", "same", "both", "neither", "=")
_OUTCOMES = {
    "left": "left",
    "l": "left",
    "right": "right",
    "r": "right",
    "skip": "skip",
    "skipped": "skip",
    **dict.fromkeys((*_TIES, "no preference", "no difference", "indifferent"), "equal"),
}
# More votes than this under unknown words are an answer that the survey offered, and not slips.
_MOST_UNKNOWN = 0.05
_MOST_TIES_ALONE = 2
_TIME = ("timestamp", "datetime", "day", "date", "created_at", "voted_at", "submitted_at", "recorded_date")
# pandas guesses no format for a time after noon, and would read GMT+8 as eight hours west.
_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:[,\sT]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"\s*(?:(?P<half>[AP])\.?M\b\.?)?\s*[A-Z]{0,5}\s*"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d{1,2}):?(?P<zone_minutes>\d\d)?)?)?$"
)
_PLAIN = Wanted(AS_SAVED)


def read_vote_file(path: Path, wanted: Wanted = _PLAIN, *, by_time: bool = True) -> pd.DataFrame:
    return read_votes(read_vote_table(path, wanted), wanted, by_time=by_time)


def read_vote_table(path: Path, wanted: Wanted = _PLAIN) -> Table:
    """A malformed line is one junk vote among many, and no reason to refuse the file."""
    return read_table(path, _header_if_absent(path, wanted), ragged=True, reading=wanted.reading)


def _header_if_absent(path: Path, wanted: Wanted) -> list[str] | None:
    """Names for the columns of a file whose first row is a vote like the rest."""
    if path.suffix.lower() in (*PARQUET_SUFFIXES, *GIS_SUFFIXES, ".json"):
        return None
    top = TableFile(path, [], ragged=True).head
    cells = {name: top.text(name) for name in top.columns}
    if len(cells) < 3 or holds_votes(Table(path, _named_by_first_row(top))):
        return None
    worded = {name: _by_word(cells[name], wanted.outcomes).notna().mean() for name in cells}
    winner = max(cells, key=lambda name: (worded[name] > 0.5 and worded[name], name == top.columns[2]))
    # The two columns of images share their values, and a voter's column shares none.
    pairs = combinations((name for name in cells if name != winner), 2)
    sides = max(pairs, key=lambda pair: cells[pair[0]].dropna().isin(cells[pair[1]]).sum())
    left, right = (cells[side] for side in sides)
    understood = _outcomes(cells[winner], left, right, wanted.outcomes).notna()
    names_images = left.head(1).dropna().isin(right).any() or right.head(1).dropna().isin(left).any()
    if not names_images and not (understood.iloc[0] and understood.sum() >= min(2, len(understood))):
        return None
    roles = {sides[0]: "left", sides[1]: "right", winner: "winner"}
    return [roles.get(name, name) for name in cells]


def _named_by_first_row(top: Table) -> pd.DataFrame:
    return pd.DataFrame(columns=top.cells.iloc[0].dropna().drop_duplicates())


def _mostly(found: pd.Series) -> bool:
    return bool(found.mean() >= 0.5)


def find_sides(table: Table) -> tuple[str, str] | None:
    """The columns of the left and the right image."""
    table = as_far_as_it_fits(table)
    for left, right in [(_LEFT, _RIGHT), *(([a], [b]) for a, b in _LETTERED)]:
        if (first := find_role(table, *left)) and (second := find_role(table, *right)):
            return first, second
    return None


def image_columns(table: Table) -> tuple[str, str]:
    """Those of the left and the right image, or else of the winner and the loser."""
    if sides := find_sides(table):
        return sides
    if loser := find_role(table, *_LOSER):
        return table.require(*_CHOSEN), loser
    fix = "Votes need left, right and winner, or winner and loser: --columns left=COLUMN names one."
    return table.require(*_LEFT, fix=fix), table.require(*_RIGHT, fix=fix)


def holds_votes(table: Table) -> bool:
    return bool(find_sides(table) or find_role(as_far_as_it_fits(table), *_LOSER))


def read_votes(table: Table, wanted: Wanted = _PLAIN, *, by_time: bool = True) -> pd.DataFrame:
    """Every vote as VOTE_COLUMNS and UNKNOWN_WORD: by time where the table gives times, else as listed."""
    for role in ("left", "right", "loser"):
        find_role(table, role)  # It refuses a column that was given and is not there.
    sides = image_columns(table)
    # With its images as winner and loser, a table's `outcome` can only tell of ties.
    winners = _winner_columns(table, sides, wanted.outcomes) if find_sides(table) else [sides[0]]

    parts = [_read_answers(table, sides, winner, wanted.outcomes) for winner in winners]
    if len(parts) > 1:
        asked = [
            part.assign(dimension=dimension_name(name)) for part, name in zip(parts, winners, strict=True)
        ]
        votes = pd.concat(asked).sort_index(kind="stable")
    else:
        votes = _with_questions(table, parts[0], {*sides, *winners}, wanted)
    faults = {
        "unknown_question": votes["dimension"].isna(),
        "image_against_itself": votes["left"] == votes["right"],
    }
    votes["reason"] = _first_fault(faults, votes["reason"])
    is_junk = votes["reason"].notna().to_numpy()
    votes.loc[is_junk, "outcome"] = None
    votes.loc[is_junk & (votes["reason"] != MARKED_INVALID).to_numpy(), ["left", "right", "dimension"]] = None
    votes = votes.assign(file=table.path.name, row=votes.index)

    if by_time and (times := read_times(table)) is not None:
        # Votes cast in the same instant are ordered by content, so that row order never matters.
        votes = votes.assign(time=times).sort_values(["time", "left", "right", "dimension", "outcome"])
    columns = VOTE_COLUMNS | {UNKNOWN_WORD: "str"}
    return votes[list(columns)].astype(columns).reset_index(drop=True)


def _winner_columns(table: Table, sides: tuple[str, str], meanings: Mapping[str, str]) -> list[str]:
    """The one named so; or else, as a form writes them, a column of sides for each question."""
    if named := table.find(*_WINNER):
        return [named]
    first = table.first_rows()
    left, right = (first.text(side) for side in sides)
    found = [
        name
        for name in table.columns
        if name not in sides and _mostly(_outcomes(first.text(name), left, right, meanings).notna())
    ]
    if len(found) < 2 or are_questions(found):
        return found or [table.require(*_WINNER)]
    # A voter's hand is left or right too.
    if len(answers := [name for name in found if _ANSWER_WORDS.issuperset(name_words(name))]) == 1:
        return answers
    raise UserError(
        f"{table.path}: the columns {', '.join(map(repr, found))} could each hold the winner. Name it with "
        "--columns winner=COLUMN, or end the name of each with a question mark to rate them all."
    )


def _spelt_alike(*columns: pd.Series) -> list[pd.Series]:
    """pandas saves the id 7 as 7.0 if its column has a gap, which may be so in only some of the columns."""
    ids = pd.concat(columns[:2]).dropna().drop_duplicates()
    if ids.str.fullmatch(r"\d+[.,]\d*[1-9]\d*").any() or not ids.str.fullmatch(r"\d+").any():
        return list(columns)
    return [column.str.replace(r"^(\d+)[.,]0$", r"\1", regex=True) for column in columns]


def _read_answers(
    table: Table, sides: tuple[str, str], column: str, meanings: Mapping[str, str]
) -> pd.DataFrame:
    left, right, winner = _spelt_alike(table.ids(sides[0]), table.ids(sides[1]), table.text(column))
    outcome = _outcomes(winner, left, right, meanings)
    outcome = outcome.fillna(_by_word(winner, {sides[0]: "left", sides[1]: "right"}, usual={}))
    if [words(side)[-1].lower() for side in sides if words(side)] == ["a", "b"]:
        outcome = outcome.fillna(winner.str.lower().map({"a": "left", "b": "right"}).astype("str"))
    if column == sides[0] and (result := table.find("outcome", "result")):
        outcome = outcome.mask((said := _by_word(table.text(result), meanings)).isin(["equal", "skip"]), said)
    # The table reader fills every cell of such a row with the whole line.
    malformed = (left == right) & (left == winner) & (left == table.text(table.columns[-1]))
    # Files joined end to end repeat their header.
    malformed |= (left == sides[0]) & (right == sides[1])
    # A draw may be a lottery's.
    if (tied := table.find(*_TIED)) and not (pd.to_numeric(table.text(tied), errors="coerce") > 1).any():
        outcome = outcome.mask(read_flags(table, tied, malformed).fillna(False), "equal")
    faults = {
        "malformed_row": malformed,
        MARKED_INVALID: marked_invalid(table, malformed),
        "missing_image_id": left.isna() | right.isna(),
        "skipped": outcome == "skip",
        "invalid_outcome": outcome.isna(),
    }
    reason = _first_fault(faults, pd.Series(None, index=left.index, dtype="str"))
    unknown = table.labels(column, MISSING_CLASS).where(reason == "invalid_outcome")
    usable = outcome[reason.isna()]
    _refuse_unknown_words(table, column, unknown, usable)
    if len(usable) > _MOST_TIES_ALONE and (usable == "equal").all():
        cause = (
            "counts as a tie, as every vote does. Name the sides: --outcomes left=WORD --outcomes right=WORD."
        )
        table.refuse(column, reason.isna(), cause)
    return pd.DataFrame(
        {"left": left, "right": right, "outcome": outcome, "reason": reason, UNKNOWN_WORD: unknown}
    )


def _first_fault(faults: dict[str, pd.Series], reason: pd.Series) -> pd.Series:
    for fault, found in faults.items():
        reason = reason.mask(found.to_numpy() & reason.isna().to_numpy(), fault)
    return reason


def _outcomes(winner: pd.Series, left: pd.Series, right: pd.Series, meanings: Mapping[str, str]) -> pd.Series:
    """The user's words come first, since codes such as 1 and 2 may be ids too; then ids; then usual words."""
    by_id = pd.Series(None, index=winner.index, dtype="str").mask(winner == left, "left")
    by_id = by_id.mask(winner == right, "right")
    return _by_word(winner, meanings, usual={}).fillna(by_id).fillna(_by_word(winner, {}))


def _by_word(
    values: pd.Series, meanings: Mapping[str, str], usual: Mapping[str, str] = _OUTCOMES
) -> pd.Series:
    own = {_word_key(word): outcome for word, outcome in meanings.items()}
    found = {}
    for text in values.dropna().unique() if own or usual else ():
        key = _word_key(text)
        bare = " ".join(word for word in key.split() if word not in _FILLERS)
        found[text] = own.get(key) or usual.get(key) or usual.get(bare)
    return values.map(found).astype("str")


def _word_key(text: str) -> str:
    """Words whatever their case and punctuation. A sign or a symbol stays, so that -1 is not 1."""
    has_letters = any(letter.isalpha() for letter in text)
    return " ".join(words(text)).casefold() if has_letters else text.strip().removesuffix(".0")


def _refuse_unknown_words(table: Table, column: str, unknown: pd.Series, usable: pd.Series) -> None:
    counts, answered = unknown.value_counts(), len(usable) + unknown.count()
    # Of codes such as 1 and 2, a few pass for the id of one of the vote's images.
    if counts[counts > 1].sum() > _MOST_UNKNOWN * answered or counts.sum() > answered / 2:
        word = str(counts.index[0])
        others = ", ".join(repr(other[:30]) for other in counts.index[1:5])
        lacks_sides = usable.isin(["left", "right"]).sum() < counts.iloc[0] or (
            counts.iloc[0] > answered / 4 and not {"left", "right"} <= set(usable)
        )
        table.refuse(
            column,
            unknown == word,
            "is not left, right, equal or the id of one of the two images"
            + (f", and nor is {others}" if others else "")
            + f". {counts.sum() / answered:.0%} of the votes would be lost. Say whether it is left, right, "
            f"equal or skip, as in {example_outcomes(counts, lacks_sides=lacks_sides)}.",
        )


def example_outcomes(counts: pd.Series, *, lacks_sides: bool = False) -> str:
    """For unknown words, the commonest first. People paste an example, so it must not make ties of wins."""
    unknown = [str(word)[:80] for word in counts.index[:5]]
    guesses = [f"{side}={word}" for side in ("left", "right") for word in unknown if side in name_words(word)]
    guesses = guesses or (["left=WORD", "right=WORD"] if lacks_sides else [f"equal={unknown[0]}"])
    return " ".join(f"--outcomes {shlex.quote(guess)}" for guess in guesses)


def _with_questions(table: Table, votes: pd.DataFrame, taken: set[str], wanted: Wanted) -> pd.DataFrame:
    usable = votes[votes["reason"].isna()]
    lead = usable["outcome"].map({"left": 1.0, "equal": 0.0, "right": -1.0}).astype(float)
    codes = pd.factorize(pd.concat([usable["left"], usable["right"]]))[0].reshape(2, -1)
    answers = pd.DataFrame(
        {"image": codes.ravel(), "rival": codes[::-1].ravel(), "value": pd.concat([lead, -lead])}
    )
    whole = Table(table.path, table.cells[votes["reason"] != "malformed_row"], reading=table.reading)
    questions = read_questions(whole, answers, taken, wanted.dimensions)
    return votes.assign(dimension=wanted.unnamed if questions is None else questions).astype(
        {"dimension": "str"}
    )


def read_times(table: Table) -> pd.Series | None:
    """Sortable times, from dates or from numbers such as Unix time."""
    column = find_role(table, *_TIME)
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
        log.info(f"{table.path}: {column!r} does not hold dates, so votes are taken in file order.")
    return times


def _local_times(table: Table, column: str, text: pd.Series) -> pd.Series | None:
    """Dates as a spreadsheet writes them, if the column shows whether the day or the month comes first."""
    parts = text.str.normalize("NFKC").str.extract(_CLOCK)
    days = parts["day"]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms = {guess_datetime_format(t, first) for t in days.dropna().head(20) for first in (True, False)}
    # No country writes the month first with points, or the day straight after the year.
    usable = sorted(form for form in forms if form and not re.match(r"%m\.|%Y.?%d", form))
    clock = _since_midnight(parts)
    readings = [pd.to_datetime(days, format=form, errors="coerce", utc=True) + clock for form in usable]
    most = max((times.count() for times in readings), default=0)
    if most <= text.count() / 2:
        return None
    best, *others = (times for times in readings if times.count() == most)
    if any(not best.rank().equals(other.rank()) for other in others):
        cause = (
            "could have its day or its month first. Write times like 2014-07-23 17:52, or take the votes as "
            f"listed with --columns timestamp={NO_COLUMN}."
        )
        table.refuse(column, best.notna() & (best != others[-1]), cause)
    return best


def _since_midnight(parts: pd.DataFrame) -> pd.Series:
    """In UTC where an offset is given. A zone's abbreviation is ambiguous, and is passed over."""
    hour, minute, second, zone_hours, zone_minutes = (
        parts[name].astype(float).fillna(0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    hour = hour.where(parts["half"].isna(), hour % 12 + 12 * (parts["half"].str.upper() == "P"))
    east = (zone_hours * 60 + zone_minutes) * (1 - 2 * (parts["sign"] == "-"))
    return pd.to_timedelta((hour * 60 + minute - east) * 60 + second, unit="s")
