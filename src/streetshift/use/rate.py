"""Pairwise votes to scores, outside any project."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

import pandas as pd
from pydantic import ValidationError

from streetshift.datasets.surveys.collection import Wanted, dimension_name
from streetshift.datasets.surveys.questions import VOTE_ROLES
from streetshift.datasets.surveys.votes import image_columns, read_vote_table, read_votes
from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import describe_votes, list_junk, rate_votes
from streetshift.runtime.progress import log
from streetshift.settings.base import Section
from streetshift.settings.columns import Reading
from streetshift.settings.photos import Ratings
from streetshift.tables.roles import refuse_unknown_roles
from streetshift.tables.table import Table
from streetshift.use.display import explains_options
from streetshift.use.ids import given_ids

Votes: TypeAlias = str | Path | pd.DataFrame
Settings = TypeVar("Settings", bound=Section)


class _Options(TypedDict, total=False):
    method: str
    min_votes: int
    dimension: str | None
    draw_margin: float
    file_order: bool
    columns: Mapping[str, str] | None
    outcomes: Mapping[str, str] | None


class _Rating(Ratings):
    outcomes: dict[str, Literal["left", "right", "equal", "skip"]]


@overload
def rate(
    votes: Votes, *, return_junk: Literal[False] = False, **options: Unpack[_Options]
) -> pd.DataFrame: ...
@overload
def rate(
    votes: Votes, *, return_junk: Literal[True], **options: Unpack[_Options]
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
@explains_options
def rate(
    votes: Votes,
    *,
    method: str = "trueskill",
    min_votes: int = 3,
    dimension: str | None = None,
    draw_margin: float = 0.7404666,
    file_order: bool = False,
    columns: Mapping[str, str] | None = None,
    outcomes: Mapping[str, str] | None = None,
    return_junk: bool = False,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """One row an image: `image_id`, and for each dimension `<name>`, `<name>_sd` and `<name>_votes`.

    `method` is `trueskill` or `bradley_terry`. An image with fewer than `min_votes` gets no score.
    `dimension` picks one question from votes that name them, and names that of votes that do not.
    `file_order` takes the votes as listed, even if they have times.
    `columns` gives the table's name for ours, as in `{"winner": "pick"}`, and `outcomes` the meaning of its
    words, as in `{"links": "left"}`.
    `return_junk` also returns the rows that were left out, each with its `row`, from 1, and its `reason`.
    They keep a DataFrame's index.
    """
    given = {"method": method, "min_votes": min_votes, "draw_margin": draw_margin, "outcomes": outcomes or {}}
    settings = checked(_Rating, given)
    chosen = dimension and dimension_name(dimension)
    wanted = Wanted(Reading.of(columns, None), (chosen,) if chosen else (), outcomes=settings.outcomes)
    refuse_unknown_roles(wanted.reading, VOTE_ROLES)
    if isinstance(votes, pd.DataFrame):
        from streetshift.use.rows import open_table  # It imports GeoPandas, which the command can spare.

        table = open_table(votes).read_with(wanted.reading)
    elif isinstance(votes, str | os.PathLike):
        table = read_vote_table(Path(votes).expanduser(), wanted)
    else:
        raise UserError("rate takes one file or DataFrame. Join several files' votes in a DataFrame.")

    read = read_votes(table, wanted, by_time=not file_order)
    asked = sorted(read["dimension"][read["reason"].isna()].unique())
    if not asked:
        raise UserError(f"{table.path} has {describe_votes(read)}. An outcome is left, right or equal.")
    if chosen and chosen not in asked:
        raise UserError(f"{table.path} has no votes on {chosen!r}, only on {', '.join(asked)}.")
    if chosen:
        asked, read = [chosen], read[read["dimension"].isna() | (read["dimension"] == chosen)]
    usable, junk = read[read["reason"].isna()], list_junk(read).reset_index(drop=True)
    scores = rate_votes(usable, settings).reset_index()

    order = "file order" if read["row"].is_monotonic_increasing else "order of time"
    log.info(f"Read, in {order}, {describe_votes(read)}.")
    for name in asked:
        log.info(
            f"{name}: {scores[name].count():,} scored, {scores[name].isna().sum():,} with too few votes."
        )
    scores = _with_given_ids(scores, usable, table)
    if isinstance(votes, pd.DataFrame):
        junk = junk.drop(columns="file").set_axis(votes.index[junk["row"] - 1])
    return (scores, junk) if return_junk else scores


def _with_given_ids(scores: pd.DataFrame, usable: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Ids are rated as text. Each goes back to the value that it was read from."""
    sides = [table.cells[name][usable["row"]] for name in image_columns(table)]
    # A gap turns a column of integers into floats, which may be so on one side only.
    if whole := [side.dtype for side in sides if side.dtype.kind in "iu"]:
        sides = [side.astype(whole[0]) if _is_whole_floats(side) else side for side in sides]
    given = pd.concat(sides).set_axis(pd.concat([usable["left"], usable["right"]]))
    cells = given[~given.index.duplicated()].loc[scores["image_id"]].reset_index(drop=True)
    scores = scores.assign(image_id=(ids := given_ids(table, cells, scores["image_id"])))
    return scores.sort_values("image_id", ignore_index=True) if ids.dtype.kind in "iuf" else scores


def _is_whole_floats(ids: pd.Series) -> bool:
    return ids.dtype.kind == "f" and bool((ids % 1 == 0).all())


def checked(section: type[Settings], arguments: Mapping[str, object]) -> Settings:
    """A function's arguments as settings. The error names the argument, and not params.yaml."""
    try:
        return section.model_validate(arguments)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"][:2]))
        raise UserError(f"{name}: {problem['msg'].removeprefix('Value error, ')}") from error
