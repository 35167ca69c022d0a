"""Outputs that appear whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streetshift.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

# Resume state. Git and DVC ignore it, and deleting it costs only time.
WORK = Path(".streetshift/work")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / path.name
        yield draft
        if path.is_dir():
            shutil.move(path, Path(scratch) / ".replaced")
        draft.replace(path)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as draft:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        draft.write_text(text + "\n", encoding="utf-8", newline="\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Run `dvc repro` or `dvc pull` first.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def write_parquet(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as draft:
        table.to_parquet(draft, index=False, compression="zstd")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write a table in which no text can run as a spreadsheet formula."""
    safe = table.rename(columns=_as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        guarded = safe[name].astype(object).map(_as_text)
        # An id must still join to its source. One such as -Ab3xQ has no brackets, and so can call nothing.
        is_plain_id = name == "image_id" and safe[name].astype("str").str.fullmatch(r"[\w-]+")
        safe[name] = guarded if is_plain_id is False else guarded.mask(is_plain_id, safe[name].astype(object))
    with atomic(path) as draft:
        safe.to_csv(draft, index=False, float_format="%.8g", lineterminator="\n")


def _as_text(value: object) -> object:
    starts_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if starts_formula else value


def remove_others(folder: Path, kept: Iterable[str]) -> None:
    """Delete the outputs of stages that are switched off. DVC's cache still has them.

    DVC leaves them in place, where they would enter the hash of the folder, which no clone could then match.
    """
    for path in set(folder.glob("[!.]*")) - {folder / name for name in kept}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def relative_path(path: Path, start: Path) -> str:
    """`path` as seen from `start`, with forward slashes, so that no artefact holds an absolute path."""
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
