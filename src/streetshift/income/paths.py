"""Where the study's results go."""

from pathlib import Path

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.runtime.files import write_csv
from streetshift.tables.names import folder_name

METRICS = Path("metrics/income")


def write_results(path: Path, table: pd.DataFrame, *, synthetic: bool) -> None:
    write_csv(path, table.assign(**synthetic_mark(synthetic)))


def file_stem(number: int, direction: str, model: str) -> str:
    """Safe on any file system. The number keeps apart two areas whose names differ only in punctuation."""
    # A name may have 255 bytes, and a Thai letter takes three.
    short = direction[:80].encode()[:200].decode(errors="ignore")
    return folder_name(f"{number} {short} {model}".lower(), "-")
