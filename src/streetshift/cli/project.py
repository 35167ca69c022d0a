"""Commands that make and maintain a project."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.stage import check_project

app = typer.Typer()


class Study(StrEnum):
    transfer = "transfer"
    lifelong = "lifelong"
    income = "income"


class Preset(StrEnum):
    quick = "quick"
    paper = "paper"


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    study: Annotated[Study | None, typer.Option(help="Default: every study, on generated data.")] = None,
    data: Annotated[Path | None, typer.Option(help="Your table, manifest or data set folder.")] = None,
    target: Annotated[list[str] | None, typer.Option(help="An outcome column. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A column to leave out. Repeatable.")] = None,
    preset: Annotated[Preset, typer.Option(help="A first look, or the papers' budgets.")] = Preset.quick,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. Repeatable.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Leave the data in place, not copied.")] = False,
) -> None:
    """Make a new git and DVC project, ready for `dvc repro`."""
    from streetshift.project.create import create_project
    from streetshift.project.request import Request

    request = Request(
        study=study and study.value,
        data=data,
        targets=tuple(target or ()),
        exclude=tuple(exclude or ()),
        preset=preset.value,
        assignments=tuple(assignments or ()),
        link=link,
    )
    create_project(directory, request)
    print(f"Made {directory}. Run `dvc repro` there.")


@app.command()
def ingest(
    data: Annotated[Path, typer.Argument(help="New data, or a newer version of what was snapshotted.")],
    study: Annotated[Study | None, typer.Option(help="Needed if several studies have snapshots.")] = None,
) -> None:
    """Refresh the project's snapshot of your data, or add to it."""
    from streetshift.project.snapshots import ingest_data

    print(f"Updated {ingest_data(data, study and study.value)}. Run `dvc repro`.")


@app.command()
def upgrade() -> None:
    """Bring the project in line with the installed streetshift."""
    from streetshift.project.upgrade import upgrade_project

    print("\n".join(upgrade_project() or ["The project is up to date."]))


@app.command()
def check() -> None:
    """Check params.yaml, and that the project was made by this code."""
    check_project()


@app.command()
def fingerprint() -> None:
    """Record the code that each stage uses. `dvc repro` does this."""
    from streetshift.project.fingerprints import write_fingerprints

    check_project()
    write_fingerprints()


@app.command()
def clean(
    cache: Annotated[
        bool, typer.Option("--cache", help="Also the photos' tokens, which all your projects share.")
    ] = False,
) -> None:
    """Delete what is kept only to save time, such as finished fits. No result changes."""
    from streetshift.project.cleaning import clean_up

    for folder, size in clean_up(with_cache=cache).items():
        print(f"Freed {size / 1e6:,.0f} MB in {folder}.")
