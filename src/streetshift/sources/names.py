"""Matching the names of columns and cities as people vary them."""

import re
from collections.abc import Iterable


def normal_name(name: str) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]+", "", name).casefold()


def matching(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The columns that `names` mean, whatever their case; names that match none are dropped."""
    exact = list(columns)
    by_name = {normal_name(column): column for column in exact}
    found = (name if name in exact else by_name.get(normal_name(name)) for name in names)
    return list(dict.fromkeys(column for column in found if column is not None))
