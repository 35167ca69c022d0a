"""Users' names as parts of file names."""

import unicodedata
from itertools import groupby


def folder_name(text: str, separator: str) -> str:
    """Each run of other signs than letters, their marks, digits and `_` becomes one `separator`."""
    runs = groupby(text, lambda sign: sign == "_" or unicodedata.category(sign).startswith(("L", "M", "Nd")))
    return "".join("".join(signs) if is_word else separator for is_word, signs in runs)
