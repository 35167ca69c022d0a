"""Outputs that appear whole or not at all."""

import errno
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streetshift.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

# Resume state. Git and DVC ignore it, and deleting it costs only time.
WORK = Path(".streetshift/work")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `path` if the block succeeds.

    Of several writers at once, the last wins. A kill leaves a hidden draft, which git and DVC ignore.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_draft_prefix(path)) as scratch:
            draft = Path(scratch) / path.name
            yield draft
            _replace_folder(path, draft) if draft.is_dir() else draft.replace(path)
    except Exception as error:
        # Few libraries name the file, and GDAL does not say that the disk is full.
        with suppress(OSError):
            free = shutil.disk_usage(path.parent).free
            error.add_note(f"{path} was not written ({free / 1e6:,.0f} MB free there)")
        raise


def _replace_folder(path: Path, draft: Path) -> None:
    """No rename replaces a folder that has files, so for a moment there is none, but never half of one."""
    old = draft.with_name(f"{draft.name}.old")
    try:
        while draft.exists():
            shutil.rmtree(old, ignore_errors=True)
            # Another writer may take the old folder away first, or put its own in the gap.
            with suppress(FileNotFoundError):
                if path.is_dir():
                    path.rename(old)
            try:
                draft.rename(path)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
    finally:
        if draft.exists() and old.exists():
            old.rename(path)


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` left. Only for a caller that knows that no other is at work."""
    for scratch in path.parent.glob(f"{_draft_prefix(path)}*"):
        shutil.rmtree(scratch)


def _draft_prefix(path: Path) -> str:
    return f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"


def write_bytes(path: Path, content: bytes) -> None:
    """For a library that can fill a buffer: GDAL and NumPy miss a disk that fills as they close a file."""
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, f"{json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)}\n".encode())


def read_json(path: Path) -> Any:
    with _reading(path):
        return json.loads(path.read_bytes())


def write_parquet(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as draft:
        table.to_parquet(draft, index=False, compression="zstd", write_page_checksum=True)


def read_parquet(path: Path, **options: Any) -> "pd.DataFrame":
    """One of our own tables. Without checksums, a flipped bit is most often read as another number."""
    import pandas as pd

    with _reading(path):
        return pd.read_parquet(path, page_checksum_verification=True, **options)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Run `dvc repro` or `dvc pull` first.") from error
    except (ValueError, OSError) as error:
        # The system's own refusals have a number, and say nothing of the content.
        if getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged. Restore it, or run `dvc repro`. ({cause})") from error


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
