"""A project's own methods."""

from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Annotated, ClassVar

from pydantic import AfterValidator

from streetshift.settings.base import Name, Section, require_among

# DVC watches this folder. A stage cannot depend on a file that a setting may or may not name.
OWN_METHODS = Path("methods")


def _in_the_folder(name: str) -> str:
    path = PurePosixPath(name)
    if path.parts[:1] != OWN_METHODS.parts or path.suffix != ".py" or any(p[0] == "." for p in path.parts):
        raise ValueError(f"{name} must be a .py file in {OWN_METHODS}/, where DVC sees it change.")
    return name


def _not_reserved(name: str) -> str:
    if name in ("best", "shared", "ablations", "sensitivity", "orders"):
        raise ValueError(f"{name} names other results. Call the method something else.")
    return name


Files = dict[Annotated[Name, AfterValidator(_not_reserved)], Annotated[str, AfterValidator(_in_the_folder)]]


class OwnMethods(Section):
    key: ClassVar[str] = "own_methods"

    transfer: Files
    lifelong: Files


def require_options(methods: Iterable[str], options: Collection[str], key: str) -> None:
    remedy = "If it is your own and has no options, add `{name}: {{}}` there."
    require_among("methods", methods, key, options, remedy)
