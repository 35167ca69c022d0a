"""Reading params.yaml into typed sections."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from streetshift.errors import UserError

PARAMS = Path("params.yaml")

Item = TypeVar("Item")


def _no_repeats(items: tuple[Item, ...]) -> tuple[Item, ...]:
    if repeated := [item for item in items if items.count(item) > 1]:
        raise ValueError(f"{repeated[0]} is listed twice.")
    return items


Distinct = Annotated[tuple[Item, ...], AfterValidator(_no_repeats)]
Share = Annotated[float, Field(gt=0, lt=1)]
# A name that is safe as a file name and as part of a DVC stage name.
Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]


def read_params(path: Path = PARAMS, *, keep_comments: bool = False) -> dict[str, Any]:
    """Parse YAML 1.2, as DVC does: under YAML 1.1, 5e-4 would be text."""
    if not path.is_file():
        raise UserError(f"There is no {path} here. Run this in a project made by `streetshift init`.")
    try:
        params = YAML(typ="rt" if keep_comments else "safe").load(path)
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(params, dict):
        raise UserError(f"{path} holds no settings.")
    return params


class Section(BaseModel):
    """A group of settings. Fields have no defaults: params.yaml is their one copy."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    key: ClassVar[str]

    @classmethod
    def load(cls, path: Path = PARAMS) -> Self:
        return cls.from_params(read_params(path))

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        if cls.key not in params:
            raise UserError(f"{PARAMS}: {cls.key} is missing. `streetshift upgrade` adds new settings.")
        return cls.parse(params[cls.key], cls.key)

    @classmethod
    def parse(cls, values: object, key: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{PARAMS}: {_explain(error, key)}") from error


def require_among(
    key: str, items: Iterable[str], other_key: str, others: Collection[str], remedy: str = ""
) -> None:
    """For a validator. In `remedy`, `{name}` is the item that `others` lacks."""
    if unknown := [item for item in items if item not in others]:
        fault = f"{key} names {unknown[0]}, which is not in {other_key} ({', '.join(others)})."
        raise ValueError(f"{fault} {remedy.format(name=unknown[0])}".rstrip())


def unknown_key(key: str, candidates: list[str]) -> str:
    close = difflib.get_close_matches(key, candidates, n=1)
    return f"{key} is not a setting." + (f" Did you mean {close[0]}?" if close else "")


def _explain(error: ValidationError, prefix: str) -> str:
    problems = {".".join(map(str, (prefix, *problem["loc"]))): problem for problem in error.errors()}
    missing = [key for key, problem in problems.items() if problem["type"] == "missing"]
    # A misspelt key is reported twice, as unknown and as missing; the unknown one is what was typed.
    for key, problem in problems.items():
        if problem["type"] == "extra_forbidden":
            return unknown_key(key, missing)
    if missing:
        return f"{missing[0]} is missing. `streetshift upgrade` adds new settings."
    key, problem = next(iter(problems.items()))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}"
    return f"{key}: {problem['msg']}, not {problem['input']!r}."


# DVC has no conditional stage, but a `foreach` over an empty list makes none.
Switch = Annotated[tuple[Literal["main"], ...], Field(max_length=1)]


class Studies(Section):
    key: ClassVar[str] = "studies"

    transfer: Switch
    lifelong: Switch
    income: Switch


class Generated(Studies):
    """The studies that run on generated data."""

    key: ClassVar[str] = "generated"
