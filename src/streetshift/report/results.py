"""Reading saved results, from the working folder or from another revision."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from streetshift.errors import UserError

STUDIES = ("transfer", "lifelong", "income")

# A city or a method may be called 007, and a class None.
_NAMES = (
    *("city", "trained_on", "area", "source", "direction", "tract_id", "image_id", "anchor"),
    *("task", "dimension", "outcome", "window", "setting", "variant", "class", "actual"),
    *("method", "reference", "parent"),
)
# The apostrophe with which `write_csv` keeps text from running as a formula.
_GUARD = r"^'(?=[=+\-@\t\r])"


@dataclass
class Results:
    files: AbstractFileSystem = field(default_factory=LocalFileSystem)
    place: str = "here"
    # The SHA-256 of every file read so far.
    hashes: dict[str, str] = field(default_factory=dict)

    def content(self, path: str) -> bytes:
        try:
            content: bytes = self.files.cat_file(path)
        except FileNotFoundError as error:
            raise UserError(
                f"{path} is missing {self.place}. Run `dvc repro` or `dvc pull` first."
            ) from error
        self.hashes[path] = hashlib.sha256(content).hexdigest()
        return content

    def path(self, path: str) -> str:
        """For a reader that opens the file itself; the file is still checked and its hash recorded."""
        self.content(path)
        return path

    def has(self, path: str) -> bool:
        return bool(self.files.exists(path))

    def json(self, path: str) -> Any:
        try:
            return json.loads(self.content(path))
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}") from error

    def table(self, name: str, *, text: tuple[str, ...] = ()) -> pd.DataFrame:
        """metrics/<name>.csv, with its text as the user wrote it and without its synthetic mark."""
        path = f"metrics/{name}.csv"
        try:
            table = pd.read_csv(
                io.BytesIO(self.content(path)),
                dtype=dict.fromkeys((*_NAMES, *text), "str"),
                keep_default_na=False,
                na_values=[""],
            )
        except ValueError as error:
            raise UserError(f"{path} is not a readable table: {' '.join(str(error).split())}") from error
        for column in table.select_dtypes("str"):
            table[column] = table[column].fillna("").str.replace(_GUARD, "", regex=True)
        return table.drop(columns="data", errors="ignore")

    def optional_table(self, name: str) -> pd.DataFrame:
        return self.table(name) if self.has(f"metrics/{name}.csv") else pd.DataFrame()

    def ran(self, study: str) -> bool:
        """A study that is switched off leaves an empty summary, and perhaps older files beside it."""
        return self.has(f"metrics/{study}.json") and bool(self.json(f"metrics/{study}.json"))

    def synthetic(self, study: str) -> bool:
        return bool(self.json(f"metrics/{study}.json").get("data") == "synthetic")


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have all of these values."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


@contextmanager
def _repository() -> Iterator[Any]:
    # Slow to import, and the stage reads only the working folder.
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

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
    from dvc.api import DVCFileSystem
    from dvc.scm import RevError, resolve_rev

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
