"""The options that say where a command's work runs."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from functools import wraps
from inspect import signature
from typing import Annotated, Any

import typer

from streetshift.errors import UserError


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
