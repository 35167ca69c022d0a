"""Git and DVC."""

import logging
import subprocess
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.logger import set_loggers_level
from dvc.repo import Repo

from streetshift.errors import UserError
from streetshift.runtime.progress import log


def start_repository(root: Path) -> None:
    started = _git(root, "init", "--initial-branch=main")
    if started.returncode:
        raise UserError(f"`git init` failed: {started.stderr.strip()}")
    with _quiet(), Repo.init(str(root)) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
    # DVC's own is only a comment, and would keep the template's from being copied.
    (root / ".dvcignore").unlink()


def track_with_dvc(root: Path, path: Path) -> None:
    with _quiet(), chdir(root), Repo() as repo:
        repo.add(path.as_posix())


def changed_stages(*targets: str) -> list[str]:
    """Of the project in the working folder; without `targets`, of all of it."""
    with _quiet(), Repo() as repo:
        return list(repo.status(list(targets)))


def commit_everything(root: Path, message: str) -> None:
    """`dvc metrics diff` and `dvc exp run` need a first commit to compare with."""
    _git(root, "add", "--all")
    if _git(root, "commit", "--message", message).returncode:
        log.info("Git could not commit (is user.email set?). The files are staged: run `git commit` there.")


@contextmanager
def _quiet() -> Iterator[None]:
    """DVC's advice on what to commit next does not apply here, and its failures are not our bugs."""
    try:
        with set_loggers_level(logging.ERROR):
            yield
    except DvcException as error:
        raise UserError(f"DVC: {error}") from error


def _git(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, check=False)
