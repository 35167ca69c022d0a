"""Ids are read as text. A result gives them back in the type that merges with the user's own table."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from streetshift.tables.formats import PARQUET_SUFFIXES
from streetshift.tables.table import Table

# As a number and back, these are unchanged.
_PLAIN_INTEGER = r"0|-?[1-9][0-9]*"


def given_ids(table: Table, cells: pd.Series, ids: pd.Series) -> pd.Series:
    """`ids` are the text of `cells`, which are from `table`."""
    suffix = table.path.suffix.lower()
    if table.separator or suffix in (".xlsx", ".json"):
        with suppress(OverflowError, ValueError):
            return ids.astype("int64") if ids.str.fullmatch(_PLAIN_INTEGER).all() else ids
        return ids
    # The reader of Parquet allows for gaps, which ids do not have.
    if suffix in PARQUET_SUFFIXES and isinstance(cells.dtype, pd.Int64Dtype | pd.UInt64Dtype):
        return cells.astype(cells.dtype.numpy_dtype)
    return cells


def with_text_ids(rows: pd.DataFrame) -> pd.DataFrame:
    """For a command's file, where a program that reads it might round a long number."""
    if "image_id" not in rows or rows["image_id"].dtype == "str":
        return rows
    return rows.assign(image_id=Table(Path(), rows).text("image_id"))
