"""What keeps two commands at once, or an edit during a run, from leaving a stale result."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from streetshift.errors import UserError
from streetshift.project.files import TEMPLATE
from streetshift.runtime.files import WORK, remove_drafts
from streetshift.runtime.hashing import digest
from streetshift.settings.base import PARAMS, read_params

# A stage itself deletes from these the outputs of stages that are switched off.
_PRUNED = ("data/predictions", "models")


@contextmanager
def alone(command: str) -> Iterator[None]:
    """Refuse to run a command twice at once in one project. The system frees a killed process's lock."""
    try:
        held = FileLock(WORK / "locks" / digest(command)[:16]).acquire(blocking=False)
    except Timeout as error:
        raise UserError(
            f"`streetshift {command}` is already running in this project. Wait for it, or stop it."
        ) from error
    with held:
        yield


@contextmanager
def guard_stage(study: str, stage: str, arguments: Sequence[str]) -> Iterator[None]:
    """Fail a stage whose settings or inputs change while it runs.

    DVC hashes those when the stage has ended, so it would record the old results as the new inputs' own.
    """
    command = "report" if study == "report" else f"{study} {stage}"
    params = read_params()
    declared = _declaration(command)

    def paths(*kinds: str) -> list[Path]:
        entries = (entry for kind in kinds for entry in declared.get(kind, []))
        names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in entries)
        return [Path(_fill_in(name, params, arguments)) for name in names]

    with alone(" ".join([command, *arguments])):
        for output in paths("outs", "metrics", "plots"):
            remove_drafts(output)
        before = _versions(paths("deps"))
        yield
        after = _versions(paths("deps"))
        changed = [path for path, version in after.items() if before.get(path) != version]
        changed += [path for path in before.keys() - after.keys() if not path.startswith(_PRUNED)]
        if read_params() != params:
            changed.append(PARAMS.name)
        if changed:
            raise UserError(
                f"{min(changed)} changed while `streetshift {command}` ran, so its results may be stale. "
                "Run it again: finished fits are kept."
            )


def _declaration(command: str) -> dict[str, Any]:
    stages = YAML(typ="safe").load(TEMPLATE / "dvc.yaml")["stages"].values()
    definitions: list[dict[str, Any]] = [stage.get("do", stage) for stage in stages]
    return next(found for found in definitions if f"{found['cmd']} ".startswith(f"streetshift {command} "))


def _fill_in(path: str, params: dict[str, Any], arguments: Sequence[str]) -> str:
    """Resolve dvc.yaml's `${...}`. DVC could, but takes seconds, and a training host need not have it."""

    def value(match: re.Match[str]) -> str:
        keys = match[1].split(".")
        return arguments[0] if keys[0] == "item" else str(reduce(getitem, keys, params))

    return re.sub(r"\$\{(.+?)\}", value, path)


def _versions(paths: list[Path]) -> dict[str, tuple[int, int]]:
    """The size and time of each file, by which DVC too tells that one has changed."""
    files = list(filter(Path.is_file, paths))
    for path in paths:
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            files += [Path(folder, name) for name in names if not name.startswith(".")]
    versions = {}
    for file in files:
        with suppress(FileNotFoundError):
            status = file.stat()
            versions[file.as_posix()] = status.st_size, status.st_mtime_ns
    return versions
