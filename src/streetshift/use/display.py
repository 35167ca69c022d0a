"""What a Python user is shown: results in a notebook, and an error's advice as arguments."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from html import escape
from inspect import signature
from typing import ParamSpec, TypeVar

import pandas as pd

from streetshift.errors import UserError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_MOST_ROWS = 40
# Any other option, such as --area-name, is the argument of the same name.
_ARGUMENTS = {
    "--columns": 'columns={"NAME": "COLUMN"}',
    "--force": "force=True",
    "--outcomes": 'outcomes={"WORD": "OUTCOME"}',
    "--range": 'ranges={"COLUMN": (LOW, HIGH)}',
    "--scale": "scale=(LOWEST, HIGHEST)",
}


def explains_options(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Messages name a command's options. This adds a note, which only a traceback shows, on the arguments."""

    @wraps(function)
    def explained(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            return function(*args, **kwargs)
        except UserError as error:
            for option in dict.fromkeys(re.findall(r"(?<!\S)--[a-z][a-z-]*", str(error))):
                argument = _ARGUMENTS.get(option, f"{option[2:].replace('-', '_')}=...")
                if argument.partition("=")[0] in signature(function).parameters:
                    error.add_note(f"In Python, {option} is {argument}")
            raise

    return explained


def as_html(title: str, lines: Iterable[str], tables: Mapping[str, pd.DataFrame] | None = None) -> str:
    """All of it stays text. The classes keep a notebook from reading what lies between two $ as a formula."""
    parts = [f"<p><strong>{escape(title)}</strong></p>"]
    parts += ["<ul>", *(f"<li>{escape(line)}</li>" for line in lines), "</ul>"]
    for heading, table in (tables or {}).items():
        if not table.empty:
            cells = table.to_html(index=False, max_rows=_MOST_ROWS, float_format="{:.3f}".format, na_rep="")
            parts += [f"<p>{escape(heading)}</p>", cells]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
