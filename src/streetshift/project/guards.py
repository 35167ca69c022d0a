"""What keeps two commands at once, or an edit during a run, from leaving a stale result."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from streetshift.errors import UserError
from streetshift.project.fingerprints import FINGERPRINTS, is_current
from streetshift.runtime.environment import TEMPLATE, cache_root, under_dvc
from streetshift.runtime.files import WORK, remove_drafts
from streetshift.runtime.hashing import digest
from streetshift.settings.base import PARAMS, read_params

LOCKS = WORK / "locks"

# A stage itself deletes from these the outputs of stages that are switched off.
_PRUNED = ("data/predictions", "models")


@contextmanager
def alone(command: str) -> Iterator[None]:
    """Refuse to run a command twice at once in one project."""
    with _holding(LOCKS / digest(command)[:16], f"`streetshift {command}` is already running"):
        yield


@contextmanager
def nothing_running() -> Iterator[None]:
    with ExitStack() as stack:
        for lock in LOCKS.glob("*"):
            stack.enter_context(_holding(lock, "Another command is running"))
        yield


def _holding(lock: Path, complaint: str) -> AbstractContextManager[object]:
    """The system frees a killed process's lock."""
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"{complaint} in this project. Wait for it, or stop it.") from error


@contextmanager
def guard_stage(study: str, stage: str, arguments: Sequence[str]) -> Iterator[None]:
    """Fail a stage whose settings, inputs or code change while it runs.

    DVC hashes those when the stage has ended, so it would record the old results as the new inputs' own.
    """
    command = "report" if study == "report" else f"{study} {stage}"
    params = read_params()
    inputs, outputs = _declared_paths(command, params, arguments)
    with alone(" ".join([command, *arguments])):
        for output in outputs:
            remove_drafts(output)
        for path in inputs:
            refuse_linked_folders(path)
        _require_fingerprinted_code(inputs)
        before = _versions(inputs)
        yield
        _require_fingerprinted_code(inputs)
        after = _versions(inputs)
        changed = [path for path, version in after.items() if before.get(path) != version]
        changed += [path for path in before.keys() - after.keys() if not path.startswith(_PRUNED)]
        if read_params() != params:
            changed.append(PARAMS.name)
        if changed:
            raise UserError(
                f"{min(changed)} changed while `streetshift {command}` ran, so its results may be stale. "
                "Run it again: finished fits are kept."
            )


def refuse_linked_folders(data: Path) -> None:
    for folder, folders, _ in os.walk(data):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in folders)):
            raise UserError(
                f"{link} is a link to a folder, in which DVC would see no change. Move that folder there, or "
                "have `streetshift init` copy the data."
            )


def _require_fingerprinted_code(inputs: list[Path]) -> None:
    """DVC would record the results as those of the code in the fingerprint."""
    if under_dvc() and not all(is_current(p) for p in inputs if p.parent == FINGERPRINTS):
        raise UserError(
            "This stage's code changed after its fingerprint was written. "
            "Run `streetshift fingerprint`, then `dvc repro`."
        )


def _declared_paths(
    command: str, params: dict[str, Any], arguments: Sequence[str]
) -> tuple[list[Path], list[Path]]:
    """A stage's inputs and outputs. DVC could tell, but slowly, and a training host need not have it."""
    pipeline = YAML(typ="safe").load(TEMPLATE / "dvc.yaml")
    stages = (stage.get("do", stage) for stage in pipeline["stages"].values())
    declared = next(stage for stage in stages if f"{stage['cmd']} ".startswith(f"streetshift {command} "))

    def value(reference: re.Match[str]) -> str:
        keys = reference[1].split(".")
        return arguments[0] if keys[0] == "item" else str(reduce(getitem, keys, params))

    def paths(*kinds: str) -> list[Path]:
        entries = (entry for kind in kinds for entry in declared.get(kind, []))
        names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in entries)
        return [Path(re.sub(r"\$\{(.+?)\}", value, name)) for name in names]

    return paths("deps"), paths("outs", "metrics", "plots")


def _versions(paths: list[Path]) -> dict[str, tuple[int, int]]:
    """The size and time of each file, by which DVC too tells that one has changed."""
    files = list(filter(Path.is_file, paths))
    for path in paths:
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            files += [Path(folder, name) for name in names if not name.startswith(".")]
    versions = {}
    for file in files:
        with suppress(FileNotFoundError):
            status = file.stat()
            versions[file.as_posix()] = status.st_size, status.st_mtime_ns
    return versions


# The user may name a cache folder that holds other things too.
_OURS_IN_CACHE = ("tokens", "scoring")
# Training times are measurements, which only training again would bring back.
_KEPT = (LOCKS, WORK / "lifelong-timings")


def clean_up(*, with_cache: bool) -> dict[Path, int]:
    """The bytes that were freed in each place."""
    read_params()
    with nothing_running():
        places = {WORK: [path for path in WORK.glob("*/") if path not in _KEPT]}
        if with_cache:
            places[cache_root()] = [
                path for name in _OURS_IN_CACHE for path in cache_root().glob(f"{name}/*/")
            ]
        return {place: sum(map(_delete, folders)) for place, folders in places.items()}


def _delete(folder: Path) -> int:
    size = sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())
    shutil.rmtree(folder)
    return size
