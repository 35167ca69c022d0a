"""`streetshift transfer prepare` on six CSV tables, beside pandas merges and GeoPandas joins.

Both sides are whole commands. Each reads, joins, partitions, and writes a manifest and the kept rows.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from generated_project import FURTHER, TABLES, change, generated_project, streetshift
from harness import compare, measure_command, state

from streetshift.datasets.streetscapes import StreetscapesFolder
from streetshift.transfer.paths import rows_path

# Rows and cities.
SIZES = [(50_000, 7), (1_300_000, 20)]
JOINS = {"buffer": "buffers and sjoin", "dwithin": "sjoin by distance, without buffers"}


def placed(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path, columns=["image_id", "partition", "typology", "green_view", "Car"])


def same_rows(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    return ours.equals(theirs.astype(ours.dtypes))


def write_one_table(project: Path, path: Path) -> None:
    source = StreetscapesFolder(project / TABLES)
    rows = source.rows({"green_view": True, "place": False}).drop(columns="described")
    rows = rows.join(source.features(rows["image_id"], source.numeric_columns()))
    pyarrow.csv.write_csv(
        pa.Table.from_pandas(rows.sample(frac=1, random_state=0), preserve_index=False), path
    )


def run(folder: Path, rows: int, cities: int) -> None:
    project, size = generated_project(folder / "project", rows, cities), f"{rows:,} rows"
    ours = streetshift(project, "transfer", "prepare")
    kept = placed(project / rows_path("primary"))
    script = Path(__file__).resolve().with_name("plain_prepare.py")
    for join, name in JOINS.items():
        command = [sys.executable, script, TABLES, "data/typology_crosswalk.csv", folder, join]
        baseline = measure_command(command, project)
        agrees = same_rows(kept, placed(folder / "primary.parquet"))
        agreement = f"the same {len(kept):,} rows and partitions"
        compare(f"Prepare {size}; GeoPandas {name}", ours, baseline, agreement, agrees=agrees)
    state(f"Gate, {size}", streetshift(project, "transfer", "gate"))

    change(project, {"transfer.partition.further": FURTHER})
    state(f"Prepare {size}, five spatial settings", streetshift(project, "transfer", "prepare"))
    state(f"Gate, {size}, five spatial settings", streetshift(project, "transfer", "gate"))

    write_one_table(project, folder / "table.csv")
    change(project, {"transfer.partition.further": [], "transfer.source.path": "../table.csv"})
    plain = streetshift(project, "transfer", "prepare")
    if not same_rows(kept, placed(project / rows_path("primary"))):
        raise SystemExit("One plain table gave other partitions than the six tables.")
    state(f"Prepare {size} from one plain CSV", plain, "the same rows and partitions")


if __name__ == "__main__":
    for rows, cities in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder), rows, cities)
