"""Peak memory of preparing and checking as many rows and cities as Global Streetscapes has.

The six CSV tables take 9 GB of the temporary folder's disk.
"""

import tempfile
from pathlib import Path

from generated_project import FURTHER, change, generated_project, streetshift
from harness import state

ROWS, CITIES = 10_000_000, 688

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        project = generated_project(Path(folder) / "project", ROWS, CITIES)
        prepared = streetshift(project, "transfer", "prepare")
        state(f"Prepare {ROWS:,} rows of {CITIES} cities", prepared, prepared.answer.splitlines()[-1])
        state("Gate", streetshift(project, "transfer", "gate"))
        change(project, {"transfer.partition.further": FURTHER})
        state("Prepare five spatial settings", streetshift(project, "transfer", "prepare"))
        state("Gate, five spatial settings", streetshift(project, "transfer", "gate"))
