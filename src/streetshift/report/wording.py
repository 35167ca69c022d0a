"""Numbers, lists and names as a reader sees them."""

import math
from collections.abc import Iterable

import pandas as pd

from streetshift.report.document import Table

UNDEFINED = "n/a"
METRICS = {
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
    "macro_f1": "macro-F1",
    "weighted_f1": "weighted F1",
    "spearman": "Spearman",
    "mae_minus_constant": "MAE less the constant's",
    "bwt": "BWT",
    "fwt": "FWT",
}


def number(value: float, *, signed: bool = False) -> str:
    """Three decimals for a score, none for money; a tiny difference is never rounded to zero."""
    if pd.isna(value):
        return UNDEFINED
    size = abs(value)
    decimals = 0 if size >= 100 else 1 if size >= 10 else 3
    if 0 < size < 0.01:
        decimals = min(1 - math.floor(math.log10(size)), 8)
    return f"{value:{'+' if signed else ''}z,.{decimals}f}"


def interval(row: pd.Series, *, signed: bool = False) -> str:
    """`mean (low to high)`, or the mean alone where there is no interval."""
    mean, low, high = (number(row[name], signed=signed) for name in ("mean", "low", "high"))
    return mean if low == UNDEFINED else f"{mean} ({low} to {high})"


def with_spread(rows: pd.DataFrame, column: str) -> list[str]:
    """`mean ± deviation` over seeds. One seed has no deviation, which is not the same as zero."""
    return [
        UNDEFINED if pd.isna(mean) else f"{mean:z.3f}" + f" ± {spread:.3f}" * (seeds > 1)
        for mean, spread, seeds in zip(rows[column], rows[f"{column}_sd"], rows["seeds"], strict=True)
    ]


def listed(names: Iterable[str], most: int = 8, joiner: str = "and") -> str:
    items = list(names)
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f" {joiner} ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def heading(column: str) -> str:
    return METRICS.get(column, column.replace("_", " "))


def deployed_first(cells: pd.DataFrame, deployed: str | None) -> pd.DataFrame:
    """A table of methods, in which the deployed one leads and is marked."""
    cells = cells.sort_values("method", key=lambda names: names != deployed, kind="stable")
    return cells.assign(method=cells["method"].mask(cells["method"] == deployed, f"{deployed} (deployed)"))


def plain_table(title: str, caption: str, numbers: pd.DataFrame) -> Table:
    """For a table whose column names are ours."""
    return Table(title, caption, numbers, as_text(numbers).rename(columns=heading))


def as_text(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.astype(object).map(_cell)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else UNDEFINED if pd.isna(value) else str(value)


def spread_out(rows: pd.DataFrame, index: list[str], columns: str, cells: Iterable[str]) -> pd.DataFrame:
    """One column of text for each value of `columns`, with rows and columns in their order of arrival."""
    keys = rows[index].drop_duplicates()
    wide = pd.Series(list(cells), index=pd.MultiIndex.from_frame(rows[[*index, columns]])).unstack(columns)
    wide = wide.reindex(index=keys.set_index(index).index, columns=rows[columns].unique()).fillna(UNDEFINED)
    # Not `reset_index`: a city may be called "method".
    return pd.concat([as_text(keys).reset_index(drop=True), wide.reset_index(drop=True)], axis=1)


def interval_cells(rows: pd.DataFrame, index: list[str], *, signed: bool = False) -> pd.DataFrame:
    """One column a metric, from rows with `metric`, `mean`, `low` and `high`."""
    cells = [interval(row, signed=signed) for _, row in rows.iterrows()]
    return spread_out(rows, index, "metric", cells).rename(columns=heading)
