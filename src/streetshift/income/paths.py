"""Where the income study keeps its files."""

from pathlib import Path

from streetshift.tables.names import folder_name, within_bytes

DEMO = Path("data/demo/income")
JOINED = Path("data/prepared/income/joined")
SPLITS = Path("data/prepared/income/splits")
PREDICTIONS = Path("data/predictions/income/tracts.parquet")
DIRECTIONS = Path("data/predictions/income/directions.json")

HEADLINE = Path("metrics/income.json")
METRICS = Path("metrics/income")
SOURCES = METRICS / "sources.json"
FATES = METRICS / "fates.csv"
SELECTION = METRICS / "selection.csv"
SCORES = METRICS / "scores.csv"
SCATTER = METRICS / "scatter"
MAPS = METRICS / "maps"
TRACTS = METRICS / "tracts.gpkg"
COVERAGE = METRICS / "coverage.json"


def file_stem(number: int, direction: str, model: str) -> str:
    """Safe on any file system. The number keeps apart two areas whose names differ only in punctuation."""
    return folder_name(f"{number} {within_bytes(direction[:80], 200)} {model}".lower(), "-")
