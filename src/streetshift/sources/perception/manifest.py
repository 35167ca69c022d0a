"""A plain table with one row a photo."""

from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.locations import find_columns, read_locations
from streetshift.sources.perception.collection import RESERVED, Collection, Wanted, no_votes
from streetshift.sources.perception.dimensions import dimension_name, sd_column
from streetshift.sources.perception.votes import UNNAMED, read_vote_table, read_votes
from streetshift.sources.roles import PATH
from streetshift.sources.tables import Table

# Numbers that describe a photo and do not rate it. Naming one with --target still works.
_METADATA = {
    *("index", "no", "row", "fid", "id", "votes", "num_votes", "x", "y", "altitude", "width", "height"),
    *("heading", "pitch", "fov", "compass_angle", "month", "day", "hour", "date", "timestamp", "captured_at"),
}


def read_manifest(table: Table, wanted: Wanted, votes: Path | None = None) -> Collection:
    table = table.read_with(wanted.reading)
    images = read_locations(table, need_positions=False)
    path = table.require(*PATH)
    names = table.text(path).str.replace("\\", "/")
    images["path"] = names.map(lambda name: (table.path.parent / name).as_posix(), na_action="ignore")
    images["indicator"] = wanted.read_indicator(table)

    taken = {path, *find_columns(table, ()).values()}
    if wanted.indicator:
        taken.add(table.require(wanted.indicator))
    scores = _read_scores(table, [name for name in table.columns if name not in taken], wanted)
    unnamed = wanted.dimensions[0] if len(wanted.dimensions) == 1 else UNNAMED
    cast = read_votes(read_vote_table(votes), unnamed=unnamed) if votes else no_votes()
    return Collection(
        "an image manifest", images.join(scores), cast, tuple(map(dimension_name, table.columns))
    )


def _read_scores(table: Table, columns: list[str], wanted: Wanted) -> pd.DataFrame:
    scores = pd.DataFrame(index=table.cells.index)
    for column in columns:
        name = dimension_name(column)
        if not wanted.includes(name) or not (wanted.dimensions or _looks_like_score(table, column)):
            continue
        if name in RESERVED or name in scores:
            raise UserError(f"{table.path}: the name {name!r} is taken, so rename the column {column!r}.")
        scores[name] = table.numbers(column)
        if spread := table.find(sd_column(column), sd_column(name)):
            scores[sd_column(name)] = table.numbers(spread)
            table.refuse(spread, scores[sd_column(name)] < 0, "is negative, so not a standard deviation.")
    return scores


def _looks_like_score(table: Table, column: str) -> bool:
    name = dimension_name(column)
    describes = not name or name in _METADATA | RESERVED or name.endswith(("_id", "_sd", "_votes"))
    return not describes and table.looks_numeric(column)
