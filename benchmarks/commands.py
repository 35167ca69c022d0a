"""`streetshift --help`, and a `dvc repro` with nothing to do, each beside the least that it could take."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import Measured, measure_command, state

REPEATS = 5


def median(command: Sequence[str | Path], folder: Path | None = None) -> Measured:
    runs = sorted((measure_command(command, folder) for _ in range(REPEATS)), key=lambda run: run.seconds)
    return runs[REPEATS // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "project",
        nargs="?",
        type=Path,
        default=Path(__file__).parents[1],
        help="One that has been reproduced.",
    )
    project, programs = parser.parse_args().project, Path(sys.executable).parent

    floor = median([sys.executable, "-c", "import typer"])
    state("streetshift --help", median([programs / "streetshift", "--help"]), f"importing Typer: {floor}")

    # Otherwise the first repeat would run the pipeline. This also fills DVC's table of file hashes.
    if measure_command([programs / "dvc", "status", "--json"], project).answer.strip() != "{}":
        raise SystemExit(f"{project} is not up to date. Run `dvc repro` there first.")
    floor = median([programs / "dvc", "stage", "list", "--name-only"], project)
    idle = median([programs / "dvc", "repro"], project)
    stages = idle.answer.count("didn't change")
    state(f"dvc repro with nothing to do, {stages} stages", idle, f"only loading the pipeline: {floor}")


if __name__ == "__main__":
    main()
