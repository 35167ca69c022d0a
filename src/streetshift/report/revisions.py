"""Git revisions and DVC experiments."""

from collections.abc import Iterator
from contextlib import contextmanager

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import RevError, resolve_rev

from streetshift.errors import UserError
from streetshift.report.results import Results


@contextmanager
def _repository() -> Iterator[Repo]:
    try:
        with Repo() as repo:
            yield repo
    except DvcException as error:
        raise UserError(f"DVC: {' '.join(str(error).split())}") from error


def describe_commit() -> str:
    with _repository() as repo:
        if repo.scm.no_commits:
            return "The project has no commit yet."
        staged, unstaged, _ = repo.scm.status(untracked_files="no")
        text = f"Commit {repo.scm.get_rev()}{', with uncommitted changes' * bool(staged or unstaged)}."
        stale = [stage for stage in repo.status() if stage not in ("check_settings", "report")]
        return text + (f" The results are out of date: {stale[0]} would rerun." if stale else "")


@contextmanager
def results_at(revision: str) -> Iterator[tuple[str, Results]]:
    """The revision's commit, and its files from git and from DVC's cache."""
    with _repository() as repo:
        try:
            commit = resolve_rev(repo.scm, revision)
        except RevError as error:
            raise UserError(f"{revision} is neither a git revision nor a DVC experiment.") from error
        files = DVCFileSystem(repo.root_dir, rev=commit)
        try:
            yield commit, Results(files, f"at {revision}")
        finally:
            files.close()
