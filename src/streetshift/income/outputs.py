"""Where the study's results go."""

import re
from pathlib import Path

import pandas as pd

from streetshift.runtime.files import write_csv
from streetshift.sources.synthetic import synthetic_mark

METRICS = Path("metrics/income")


def write_results(path: Path, table: pd.DataFrame, *, synthetic: bool) -> None:
    write_csv(path, table.assign(**synthetic_mark(synthetic)))


def file_stem(number: int, direction: str, model: str) -> str:
    """Safe on any file system. The number keeps apart two areas whose names differ only in punctuation."""
    return re.sub(r"\W+", "-", f"{number} {direction[:80]} {model}".lower())
