"""Options that mean the same on every command: reading a table, replacing files, and where work runs."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streetshift.errors import UserError

if TYPE_CHECKING:
    from streetshift.settings.columns import Range

ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--columns", metavar="NAME=COLUMN", help="What your table calls a column, as in lat=Y. Repeatable."
    ),
]
RangeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--range",
        metavar="COLUMN=LOW..HIGH",
        help="The values that a column can hold, as in safe=0..10; others are missing. Repeatable.",
    ),
]
OutcomesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--outcomes",
        metavar="OUTCOME=WORD",
        help="What your votes call left, right, equal or skip, as in left=A. Repeatable.",
    ),
]
ScaleOption = Annotated[
    tuple[float, float] | None,
    typer.Option("--scale", metavar="LOWEST HIGHEST", help="The scale that your labels were given on."),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace an output even if it is another's, or has been changed.")
]
_OUTCOMES = ("left", "right", "equal", "skip")


def parse_columns(given: list[str] | None) -> dict[str, str]:
    return dict(_pairs(given, "--columns takes NAME=COLUMN, such as lat=Y"))


def parse_ranges(given: list[str] | None) -> dict[str, "Range"]:
    form = "--range takes COLUMN=LOW..HIGH, such as safe=0..10 or income=0.."
    ranges = {}
    for column, text in _pairs(given, form):
        try:
            low, high = (float(end) if end.strip() else None for end in text.split(".."))
        except ValueError as error:
            raise UserError(f"{form}, not {column}={text}.") from error
        ranges[column] = low, high
    return ranges


def parse_outcomes(given: list[str] | None) -> dict[str, str]:
    """Each of the user's words, with its outcome."""
    form = f"--outcomes takes OUTCOME=WORD, where OUTCOME is one of {', '.join(_OUTCOMES)}"
    words = {}
    for outcome, word in _pairs(given, form):
        if outcome.lower() not in _OUTCOMES:
            raise UserError(f"{form}, not {outcome}={word}.")
        words[word] = outcome.lower()
    return words


def _pairs(given: list[str] | None, form: str) -> Iterator[tuple[str, str]]:
    for text in given or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise UserError(f"{form}, not {text!r}.")
        yield name, value


def _valid_device(name: str | None) -> str | None:
    from streetshift.settings.compute import DEVICES

    if name is not None and not re.fullmatch(DEVICES, name):
        raise UserError(f"--device takes auto, cpu, cuda or cuda:N, not {name!r}.")
    return name


class Precision(StrEnum):
    auto = "auto"
    float32 = "float32"
    bfloat16 = "bfloat16"


DEVICE = typer.Option(callback=_valid_device, help="auto, cpu, cuda or cuda:N.")
PRECISION = typer.Option(help="auto is bfloat16 where the hardware has it.")
THREADS = typer.Option(min=0, help="Jobs at a time, each on one thread; 0 is one a core.")
CLUSTER = typer.Option(
    metavar="ADDRESS", envvar="STREETSHIFT_CLUSTER", help="A Dask scheduler, such as tcp://head:8786."
)


@contextmanager
def _placed(
    *,
    device: Annotated[str | None, DEVICE] = None,
    threads: Annotated[int | None, THREADS] = None,
    cluster: Annotated[str | None, CLUSTER] = None,
    shard: Annotated[int | None, typer.Option(min=0, help="Do only this share, counted from 0.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, help="How many shares there are.")] = None,
) -> Iterator[None]:
    from streetshift.runtime.shards import as_shard
    from streetshift.settings.compute import overriding

    if (shard is None) != (shards is None):
        raise UserError("--shard and --shards go together.")
    if shard is not None and shards is not None and shard >= shards:
        raise UserError(f"With --shards {shards}, --shard runs from 0 to {shards - 1}.")
    share = nullcontext() if shard is None or shards is None else as_shard(shard, shards)
    with overriding(device=device, workers=threads, cluster=cluster), share:
        yield
    if shards:
        print(f"Shard {shard} of {shards} is done. After the last, `dvc repro` gathers them.")


def compute_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a stage's command the options of `_placed`, which win over params.yaml."""
    options = signature(_placed).parameters

    @wraps(command)
    def placed_command(**arguments: Any) -> None:
        with _placed(**{name: arguments.pop(name) for name in options}):
            command(**arguments)

    own = signature(command)
    # Typer reads a command's options from its signature, and has no other way to share some.
    placed_command.__dict__["__signature__"] = own.replace(
        parameters=[*own.parameters.values(), *options.values()]
    )
    return placed_command
