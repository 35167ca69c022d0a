"""Users' names for columns and cities: matching them as people vary them, and putting them in file names."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def words(text: str) -> list[str]:
    """Runs of letters and digits. Unlike `\\w`, they keep the vowel marks of scripts such as Devanagari."""
    plain = unicodedata.normalize("NFKC", text)
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in plain).split()


def name_words(name: str) -> list[str]:
    """The words of a column's name in lower case, whether it is written pano_id, panoID or `Pano id`."""
    return [word.casefold() for word in words(_CAMEL_HUMP.sub(" ", name))]


@lru_cache(maxsize=2**14)
def normal_name(name: str) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return "".join(words(name)).casefold()


def place_key(name: str) -> str:
    """The same for a city's name with and without its Latin accents."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not "\u0300" <= c <= "\u036f")
    return normal_name(letters) or name


def matching(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The columns that `names` mean, whatever their case; names that match none are dropped."""
    exact = list(columns)
    by_name = {normal_name(column): column for column in exact}
    found = (name if name in exact else by_name.get(normal_name(name)) for name in names)
    return list(dict.fromkeys(column for column in found if column is not None))


def folder_name(text: str, separator: str) -> str:
    """Each run of other signs than letters, their marks, digits and `_` becomes one `separator`."""
    runs = groupby(text, lambda sign: sign == "_" or unicodedata.category(sign).startswith(("L", "M", "Nd")))
    return "".join("".join(signs) if is_word else separator for is_word, signs in runs)
