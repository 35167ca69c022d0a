"""A transfer project on generated Global Streetscapes tables, for the cases that time whole commands."""

import sys
from pathlib import Path

from harness import Measured, measure_command

from streetshift.project.params import assign, write_params
from streetshift.settings.base import PARAMS, read_params

TABLES = Path("data/demo/transfer/data")
FURTHER = ["opposite_side", "orthogonal_axis", "buffer_50", "buffer_200"]


def streetshift(folder: Path, *arguments: str | Path) -> Measured:
    return measure_command([sys.executable, "-m", "streetshift", *arguments], folder)


def generated_project(root: Path, rows: int, cities: int, *settings: str, preset: str = "quick") -> Path:
    chosen = (f"transfer.demo.rows={rows}", f"transfer.demo.cities={cities}", *settings)
    options = ("--study=transfer", f"--preset={preset}", *(f"--set={setting}" for setting in chosen))
    streetshift(root.parent, "init", root, *options)
    streetshift(root, "transfer", "demo")
    return root


def change(project: Path, settings: dict[str, object]) -> None:
    params = read_params(project / PARAMS)
    assign(params, settings)
    write_params(project / PARAMS, params)
