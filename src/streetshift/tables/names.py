"""Users' names for columns and cities: matching them as people vary them, and putting them in file names."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from itertools import chain, count, groupby

from streetshift.settings.columns import Reading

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


def given_columns(reading: Reading) -> dict[str, str]:
    """The columns that the user has named, each under the `normal_name` of what it is for."""
    return {normal_name(role): column for role, column in reading.columns.items() if column}


def given_column(reading: Reading, role: str) -> str | None:
    return given_columns(reading).get(normal_name(role))


def given_among(reading: Reading, columns: Collection[str]) -> dict[str, str | None]:
    """One mapping may serve several files. This is the part of it that suits one with these `columns`."""
    return {role: own for role, own in reading.columns.items() if own and matching([own], columns)}


def _is_word_sign(sign: str) -> bool:
    return sign == "_" or unicodedata.category(sign).startswith(("L", "M", "Nd"))


def folder_name(text: str, separator: str, keeps: Callable[[str], bool] = _is_word_sign) -> str:
    """Each run of signs that are not kept becomes one `separator`. Letters, marks, digits and `_` are."""
    return "".join("".join(signs) if kept else separator for kept, signs in groupby(text, keeps))


def within_bytes(name: str, most: int) -> str:
    """A file's name may have 255 bytes, and a Thai letter takes three."""
    return name.encode()[:most].decode(errors="ignore")


def free_name(stem: str, is_taken: Callable[[str], bool]) -> str:
    """`stem`, or else the first that is free of stem-2, stem-3 and so on."""
    return next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if not is_taken(name))
