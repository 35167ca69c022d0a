"""Scores in a table with one row a photo, one row a rating, or one column a rater."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from streetshift.datasets.surveys.collection import (
    RESERVED,
    USUAL_DIMENSIONS,
    Wanted,
    dimension_name,
    no_ratings,
    read_long_scores,
    read_score,
    sd_column,
)
from streetshift.datasets.surveys.questions import (
    CIRCUMSTANCE_WORDS,
    NUMBERING_WORDS,
    RATER_WORDS,
    VOTE_ROLES,
    as_far_as_it_fits,
    ask_about,
    find_rater,
    find_role,
    find_validity,
    marked_invalid,
    names_a_rater,
    plain_words,
    read_questions,
)
from streetshift.errors import UserError
from streetshift.tables.names import given_column, name_words
from streetshift.tables.ranges import usual_scale
from streetshift.tables.roles import ROLES, counts_rows, describes_the_record, find_places
from streetshift.tables.table import Table

_ONE_RATERS = re.compile(rf"(?:^|_)(?:{'|'.join(sorted(RATER_WORDS))})_?(?:\d+|[a-z](?<=_.))(?=_|$)")
# Among ratings, so many ties would have come about by chance.
_TELLING_TIES = 5
_STATISTICS = {
    *("n", "num", "number", "count", "total", "of", "ratings", "responses", "answers", "judgements"),
    *("se", "sem", "stderr", "stdev", "stddev", "var", "variance", "ci", "error"),
}


class Scores(NamedTuple):
    # By photo: each dimension, and its `_sd` if that is known.
    table: pd.DataFrame
    # As in a collection.
    ratings: pd.DataFrame
    notes: list[str]


class _Ratings(NamedTuple):
    dimension: str
    column: str
    # By row of the table.
    values: pd.Series


def read_scores(
    table: Table, ids: pd.Series, key: str, taken: Collection[str | None], wanted: Wanted
) -> Scores:
    """`ids` is each row's photo, from the column `key`. Several ratings give their mean and their spread."""
    repeats, taken = not ids.is_unique, {key, *taken}
    notes, fitting = [], as_far_as_it_fits(table)
    # In a plain table of photos, `is_valid` may mark a validation set.
    if repeats or find_rater(fitting) or given_column(fitting.reading, "valid"):
        taken.add(flag := find_validity(fitting))
        if flag and (invalid := marked_invalid(fitting)).any():
            table.refuse(flag, invalid & invalid.all(), "marks this rating as invalid, like all the others.")
            table, ids = replace(table, cells=table.cells[~invalid]), ids[~invalid]
            notes.append(f"{invalid.sum():,} rows that {flag!r} marks as invalid are left out.")
    # Numbered questions would pass for scores, or for raters.
    question = find_role(table, "dimension", "question", "criterion") if repeats else None
    free = [name for name in table.columns if name not in {*taken, question}]
    rater = _find_rater(table, ids, free) if repeats else None
    named, places = _named_columns(table, free, wanted), find_places(table, taken)
    likely = [
        column
        for column, name in named.items()
        if _looks_like_score(table, column, name, places)
        and not (repeats and _is_of_the_rater(table, column, name, rater))
    ]
    ratings = _by_question(table, ids, {c: named[c] for c in likely}, taken, wanted) if repeats else []
    is_long = {part.column for part in ratings}
    plain = {
        column: name
        for column, name in named.items()
        if wanted.includes(name) and column not in is_long and (wanted.dimensions or column in likely)
    }
    _refuse_taken_names(table, plain)
    ratings += [_Ratings(name, column, read_score(table, column, name)) for column, name in plain.items()]
    if repeats and ratings and not is_long:
        _refuse_mere_repeats(table, ids, key, rater, pd.concat([part.values for part in ratings], axis=1))
    if repeats and not wanted.dimensions:
        _refuse_words(
            table, ids, [c for c in free if c != rater and wanted.includes(named[c])], bool(ratings)
        )
    scores = _by_photo(table, ids, ratings, rater or find_rater(fitting))
    return scores._replace(notes=[*notes, *scores.notes])


def _refuse_words(table: Table, ids: pd.Series, columns: list[str], has_numbers: bool) -> None:
    """No order of answers such as `Fairly safe` can be known."""
    for column in sorted(columns, key=lambda name: dimension_name(name) not in USUAL_DIMENSIONS):
        if table.looks_numeric(column) or describes_the_record(column) or names_a_rater(column):
            continue
        values = table.labels(column)
        differs = (values.groupby(ids).nunique() > 1).any()
        if differs and (dimension_name(column) in USUAL_DIMENSIONS or not has_numbers):
            is_word = values.notna() & pd.to_numeric(values, errors="coerce").isna()
            table.refuse(column, is_word, "is not a number. Write each rating as one, such as 1 to 5.")


def _by_photo(table: Table, ids: pd.Series, ratings: list[_Ratings], rater: str | None) -> Scores:
    scores, each, means = pd.DataFrame(index=pd.Index(ids.unique())), [no_ratings()], []
    for name, column in {part.dimension: part.column for part in ratings}.items():
        by_row = pd.concat(part.values for part in ratings if part.dimension == name).dropna()
        given = by_row.set_axis(ids[by_row.index])
        if rater or not given.index.is_unique:
            each.append(pd.DataFrame({"image_id": given.index, "dimension": name, "rating": given.array}))
        if not given.index.is_unique:
            # In order, so that the order of rows changes no bit of a sum.
            by_photo = given.sort_values().groupby(level=0)
            scores[name], scores[sd_column(name)] = by_photo.mean(), by_photo.std()
            means.append(name)
            continue
        scores[name] = given
        if spread := table.find(sd_column(column), sd_column(name), f"{column}_std"):
            sd = table.numbers(spread)[by_row.index]
            table.refuse(spread, sd < 0, "is negative, so not a standard deviation.")
            scores[sd_column(name)] = sd.set_axis(given.index)
    whose = f" The column {rater!r} is taken for the rater." if rater else ""
    note = f"A photo's score is the mean of its ratings, on: {', '.join(means)}.{whose}"
    return Scores(scores, pd.concat(each, ignore_index=True), [note] if means else [])


def _named_columns(table: Table, columns: list[str], wanted: Wanted) -> dict[str, str]:
    """Each column's dimension. `safe_rater1` and `safe_rater2` share theirs."""
    names = {column: dimension_name(column) for column in columns}
    shared = pd.Series({c: _ONE_RATERS.sub("", n) for c, n in names.items() if _ONE_RATERS.search(n)})
    for column, rest in shared[shared.duplicated(keep=False)].items():
        if not wanted.dimensions or names[str(column)] not in wanted.dimensions:
            names[str(column)] = dimension_name(rest) or wanted.unnamed
    for role, given in table.reading.columns.items():
        if given and dimension_name(role) not in (*ROLES, *VOTE_ROLES):
            name = dimension_name(role)
            names = {c: other for c, other in names.items() if other != name} | {table.require(role): name}
    return names


def _refuse_taken_names(table: Table, columns: dict[str, str]) -> None:
    seen = set(RESERVED)
    for column, name in columns.items():
        if name in seen and not _ONE_RATERS.search(dimension_name(column)):
            raise UserError(f"{table.path}: the name {name!r} is taken, so rename the column {column!r}.")
        seen.add(name)


def _looks_like_score(table: Table, column: str, name: str, places: list[str]) -> bool:
    if not name or name in RESERVED or not table.looks_numeric(column):
        return False
    if name != dimension_name(column):
        return True
    *before, last = name_words(column)
    return not (
        last in {"sd", "std", "votes", *NUMBERING_WORDS}
        or before[:1] == ["error"]
        or _is_a_statistic(table, column)
        or describes_the_record(column)
        or names_a_rater(column)
        or (column in places and not before)
        or (name not in USUAL_DIMENSIONS and counts_rows(table, column))
    )


def _is_a_statistic(table: Table, column: str) -> bool:
    """Such as `n_ratings`, or `safe_se` beside `safe`. A `tree_count` is none."""
    parts = name_words(column)
    rest = [word for word in parts if word not in _STATISTICS]
    subject = dimension_name("_".join(rest))
    others = (dimension_name(other).removesuffix("_mean") for other in table.columns if other != column)
    return rest != parts and (subject in ("", "rating", "vote") or subject in others)


def _find_rater(table: Table, ids: pd.Series, columns: list[str]) -> str | None:
    """By its name, or else as the column whose values recur, but never for one photo."""
    if named := find_rater(table):
        return named
    for column in columns:
        values = table.labels(column)
        if values.hasnans or values.is_unique or dimension_name(column) in USUAL_DIMENSIONS:
            continue
        if not table.looks_numeric(column):
            is_question = {dimension_name(text) for text in values.unique()} & {*USUAL_DIMENSIONS}
            if _ties(values, ids) == 0 and not is_question and not describes_the_record(column):
                return column
        elif _is_a_numbering(table, column, ids):
            return column
    return None


def _ties(values: pd.Series, groups: pd.Series | int) -> float:
    """The pairs of rows that share both their value and their group."""
    sizes = pd.DataFrame({"value": values, "group": groups}).value_counts()
    return float((sizes * (sizes - 1)).sum() / 2)


def _is_a_numbering(table: Table, column: str, groups: pd.Series) -> bool:
    """Whether whole numbers avoid each other within groups, as ratings would not."""
    values = table.text(column)
    if not values.str.fullmatch(r"\d+").all() or _ties(values, groups):
        return False
    by_chance = _ties(groups, 0) * _ties(values, 0) / (len(values) * (len(values) - 1) / 2)
    return by_chance > _TELLING_TIES or (by_chance > 0 and usual_scale(values.astype(float)) is None)


def _is_of_the_rater(table: Table, column: str, name: str, rater: str | None) -> bool:
    """Such as the rater's number or age, or the place of a photo in their session."""
    if name in USUAL_DIMENSIONS or name != dimension_name(column):
        return False
    if column == rater or CIRCUMSTANCE_WORDS.issuperset(plain_words(column)[-1:] or "?"):
        return True
    if rater is None:
        return False
    values, raters = table.text(column), table.text(rater)
    is_constant = values.groupby(raters).nunique().max() == 1 and raters.duplicated().sum() > _TELLING_TIES
    return bool(is_constant or _is_a_numbering(table, column, raters))


def _by_question(
    table: Table, ids: pd.Series, likely: dict[str, str], taken: set[str | None], wanted: Wanted
) -> list[_Ratings]:
    """The ratings of a table that has them all in one column, and their question in another."""
    # Such as the photo's `category`.
    of_the_photo = [
        name
        for name in table.columns
        if (values := table.text(name)).groupby(ids).nunique().max() == 1 < values.nunique()
    ]
    columns = [c for c in likely if c not in of_the_photo]
    if not columns:
        return []
    answers = pd.DataFrame({"image": ids, "rival": ids.index, "value": table.numbers(columns[0])}).dropna()
    questions = read_questions(table, answers, {*likely, *taken, *of_the_photo}, wanted.dimensions)
    if questions is None:
        return []
    usual = [c for c in columns if likely[c] in USUAL_DIMENSIONS]
    if usual and not given_column(table.reading, "dimension"):
        if questions.nunique() > 1:
            ask_about(table, str(questions.name), f"may put another question on {usual[0]!r} than")
        columns = [c for c in columns if c not in usual]
    ratings = []
    for column in columns:
        names = questions if len(columns) == 1 else questions + "_" + dimension_name(column)
        for name, values in read_long_scores(table, column, names).groupby(names):
            ratings.append(_Ratings(str(name), column, values))
    return ratings


def _refuse_mere_repeats(
    table: Table, ids: pd.Series, key: str, rater: str | None, ratings: pd.DataFrame
) -> None:
    """Without a rater, ids are taken to repeat on purpose only if most do, and with other scores."""
    differ = (ratings.groupby(ids).nunique() > 1).any(axis=None)
    if rater is None or _ties(table.text(rater), ids) == _ties(ids, 0):
        on_purpose = differ and ids.duplicated(keep=False).mean() > 0.5
        cause = "is the id of an earlier row too. If each row is a rating, give --columns rater=COLUMN."
        table.refuse(key, ids.duplicated() & (not on_purpose), cause)
