"""A survey's table: its columns, and which question each row answers. Two questions must never be pooled."""

import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from streetshift.datasets.surveys.collection import (
    PLACE_PULSE_STUDIES,
    RESERVED,
    UNNAMED,
    USUAL_DIMENSIONS,
    dimension_name,
)
from streetshift.settings.columns import Reading
from streetshift.tables.names import given_among, given_column, matching, name_words, normal_name
from streetshift.tables.roles import SPELLINGS
from streetshift.tables.table import Table

VOTE_ROLES = ("left", "right", "winner", "loser", "dimension", "timestamp", "valid", "rater")
# As in `--columns dimension=none`: no column has this role, whatever its name or values suggest.
NO_COLUMN = "none"

RATER_WORDS = frozenset(
    {
        *("rater", "voter", "user", "username", "respondent", "participant", "subject", "person", "worker"),
        *("annotator", "labeler", "labeller", "judge", "coder"),
        *("reviewer", "observer", "evaluator", "expert"),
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

_QUESTION = ("dimension", "category", "question", "study_question", "study_id")
_QUESTION_WORDS = {
    *("question", "dimension", "attribute", "criterion", "criteria", "aspect", "perception", "indicator"),
    *("construct", "prompt", "topic", "variable", "measure", "metric", "trait"),
}
_NOT_A_QUESTION = TRAIT_WORDS | {*SPELLINGS, "country", "left", "right", "winner", "loser"}
# The paper's dimensions in any form, such as `looks safer`.
_PERCEIVED = re.compile("(?<![a-z])(safe|livel|beaut|wealth|depress|bor(?=ing|edom)|walkab)")
# Unlike `wealthy`, these cannot describe a voter or a photo.
_QUALITIES = {"safety", "liveliness", "beauty", "wealth", "boredom", "walkability"}
_MOST_QUESTIONS = 20
_FEWEST_REPEATS = 10
# Groups of people who answer one question agree on photos more closely than this, once noise is allowed for.
_LEAST_CORRELATION = 0.75
_CHANCE = 0.002


def plain_words(text: str) -> list[str]:
    """Without digits, so that `voter12` is a voter."""
    return name_words(re.sub(r"\d+", " ", text))


def is_ruled_out(table: Table, role: str) -> bool:
    return normal_name(given_column(table.reading, role) or "") == NO_COLUMN


def find_role(table: Table, *spellings: str) -> str | None:
    return None if is_ruled_out(table, spellings[0]) else table.find(*spellings)


def as_far_as_it_fits(table: Table) -> Table:
    """One mapping serves a manifest and the tables beside it, and each has only some of the columns."""
    columns = given_among(table.reading, [*table.columns, NO_COLUMN])
    return table.read_with(Reading(columns=columns, ranges=table.reading.ranges))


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


def read_questions(
    table: Table, answers: pd.DataFrame, taken: Collection[str | None], expected: Collection[str]
) -> pd.Series | None:
    """Each row's dimension, under the name of its column, or None if the table does not say what was asked.

    `answers` has `image`, `rival` and `value`, by row of the table. A vote gives one for each of its images;
    a rating has its own row for a rival. `expected` are the dimensions that the user has named.
    """
    if is_ruled_out(table, "dimension"):
        return None
    if given_column(table.reading, "dimension"):
        return _dimensions(table, table.require("dimension"))
    if (study := table.find("study_id")) and table.text(study).isin(PLACE_PULSE_STUDIES).any():
        return _dimensions(table, study)

    named = table.find(*_QUESTION)
    named = None if named in taken else named
    candidates = _with_few_values(table, [name for name in table.columns if name not in taken])
    known = {*USUAL_DIMENSIONS, *expected}
    plain = [
        name for name, values in candidates.items() if _is_filled(values) and _are_dimensions(values, known)
    ]
    if named and (named in plain or (not plain and table.labels(named).nunique() > 1)):
        return _dimensions(table, named)
    if several := [name for name in plain if candidates[name].nunique() > 1]:
        return _dimensions(table, several[0])

    for column, values in candidates.items():
        if values.nunique(dropna=False) > 1 and _is_the_question(table, column, values, answers):
            return _dimensions(table, column)
    only = named or (plain[0] if plain and UNNAMED not in expected else None)
    return _dimensions(table, only) if only else None


def _dimensions(table: Table, column: str) -> pd.Series:
    wordings = table.labels(column).rename(column)
    if wordings.isin(PLACE_PULSE_STUDIES).any():
        return wordings.map(PLACE_PULSE_STUDIES)
    names = {text: dimension_name(text) or None for text in wordings.dropna().unique()}
    taken = [text for text, name in names.items() if name in RESERVED]
    table.refuse(column, wordings.isin(taken), "is the name of another column. Reword the question.")
    return wordings.map(names)


def _with_few_values(table: Table, columns: list[str]) -> dict[str, pd.Series]:
    """Those of `columns` that could list a survey's questions. The first rows rule most of them out."""
    first = table.first_rows()
    labels = {name: table.labels(name) for name in columns if first.labels(name).nunique() <= _MOST_QUESTIONS}
    return {name: values for name, values in labels.items() if 0 < values.nunique() <= _MOST_QUESTIONS}


def _is_filled(values: pd.Series) -> bool:
    return bool(values.count() > len(values) / 2)


def _are_dimensions(values: pd.Series, known: set[str]) -> bool:
    names = {dimension_name(text) for text in values.dropna().unique()}
    return names <= known or len(names & known) > max(1, len(names) / 2)


def are_questions(wordings: Collection[str]) -> bool:
    """Whether each is put as a question, or speaks of a dimension of its own."""
    rest = [text for text in wordings if not text.endswith(("?", "\uff1f", "\u061f"))]
    stems = {found[1] if (found := _PERCEIVED.search(text.lower())) else None for text in rest}
    return not rest or (None not in stems and len(stems) == len(rest) and len(wordings) > 1)


def _is_the_question(table: Table, column: str, values: pd.Series, answers: pd.DataFrame) -> bool:
    """True if its name or wording says so. If only the answers suggest it, the user is asked."""
    name, wordings = set(plain_words(column)), list(values.dropna().unique())
    if not name & _QUESTION_WORDS and _is_of_the_voter(column, wordings):
        return False
    # The rows without a value may be those of a first question.
    answers = answers.join(values.fillna("").rename("group")).dropna()
    is_worded, is_named = are_questions(wordings), bool(name & _QUESTION_WORDS)
    if not is_worded and not name <= _QUESTION_WORDS and _follows_from_the_photos(answers):
        return False
    is_plain = is_worded or (is_named and not name & {*NUMBERING_WORDS, "index"})
    if is_plain and _is_filled(values):
        return True
    if is_plain or (is_named and "id" in name) or _QUALITIES & {text.lower() for text in wordings}:
        ask_about(table, column, "may be another question than")
    # Another round may well put the same question again.
    if not name & CIRCUMSTANCE_WORDS and _are_asked_again(table, answers):
        ask_about(table, column, "has the same people answer again on the same photos as")
    if _disagree(answers):
        ask_about(table, column, "has answers that rank the photos otherwise than those under")
    return False


def _is_of_the_voter(column: str, wordings: list[str]) -> bool:
    """Beyond doubt, so that its groups may differ in taste. Only a numbered `subject` is a person."""
    name = set(plain_words(column))
    is_person = "subject" not in name or all(re.search(r"\d", text) for text in wordings)
    return bool(
        name & _NOT_A_QUESTION
        or (names_a_rater(column) and is_person)
        or any(CIRCUMSTANCE_WORDS.issuperset(plain_words(text) or "?") for text in wordings)
    )


def ask_about(table: Table, column: str, cause: str) -> None:
    values = table.labels(column)
    first = values.dropna().iloc[0]
    table.refuse(
        column,
        (values != first) & (values.notna() | (values.nunique() == 1)),
        f"{cause} {first!r}. If this column is the question, give --columns "
        f"{shlex.quote(f'dimension={column}')}; to pool the answers, --columns dimension={NO_COLUMN}.",
    )


def _follows_from_the_photos(answers: pd.DataFrame) -> bool:
    """As the city of a pair does, or its number in a questionnaire."""
    for keys in (["image"], ["image", "rival"]):
        groups = answers.groupby(keys)["group"].nunique()
        if len(answers) - len(groups) >= max(_FEWEST_REPEATS, len(answers) / 3) and (groups == 1).all():
            return True
    return False


def _are_asked_again(table: Table, answers: pd.DataFrame) -> bool:
    """Whether most people judged the same photos more than once, and just once in each group."""
    if not (rater := find_rater(table)):
        return False
    asked = answers.join(table.text(rater).rename("rater"))
    keys = ["rater", "image", *(["rival"] if answers.index.has_duplicates else [])]
    again = asked.duplicated(keys, keep=False).mean()
    return bool(again > 0.5 and asked.duplicated([*keys, "group"], keep=False).mean() < again / 4)


def _disagree(answers: pd.DataFrame) -> bool:
    """Whether the groups rank the photos differently, by more than chance and by more than tastes do."""
    # Votes on one pair are alike whatever was asked, so together they count once.
    values = answers.groupby(["group", "image", "rival"])["value"].mean()
    values -= values.groupby("group").transform("mean")
    cells = pd.DataFrame({"n": 1.0, "sum": values, "squares": values**2}).groupby(["image", "group"]).sum()
    n, total, squares = (cells[name].unstack(fill_value=0.0).to_numpy() for name in cells)

    # An analysis of variance of the groups, nested within the photos.
    explained = (total**2 / np.maximum(n, 1)).sum()
    between, within = explained - (total.sum(1) ** 2 / n.sum(1)).sum(), squares.sum() - explained
    free_between, free_within = len(cells) - len(n), n.sum() - len(cells)
    if min(free_between, free_within) < 1:
        return False
    ratio = between / free_between / max(within / free_within, 1e-12)
    if fdtrc(free_between, free_within, max(ratio, 0)) > _CHANCE:
        return False

    # The mean product of two different answers on a photo is a variance or covariance free of their noise.
    variances = np.maximum((total**2 - squares).sum(0) / np.maximum((n * (n - 1)).sum(0), 1), 0)
    across = ~np.eye(n.shape[1], dtype=bool)
    if_agreed = (n.T @ n) * np.sqrt(np.outer(variances, variances))
    return bool((total.T @ total)[across].sum() < _LEAST_CORRELATION * if_agreed[across].sum())
