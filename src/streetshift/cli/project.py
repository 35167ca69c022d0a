"""Commands that make, maintain and archive a project."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from streetshift.cli.options import (
    ColumnsOption,
    ForceOption,
    OutcomesOption,
    RangeOption,
    ScaleOption,
    parse_columns,
    parse_outcomes,
    parse_ranges,
)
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
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    outcomes: OutcomesOption = None,
) -> None:
    """Make a new git and DVC project, ready for `dvc repro`."""
    from streetshift.project.create import create_project
    from streetshift.project.params import Request
    from streetshift.settings.columns import Reading

    request = Request(
        study=study and study.value,
        data=data,
        targets=tuple(target or ()),
        exclude=tuple(exclude or ()),
        preset=preset.value,
        assignments=tuple(assignments or ()),
        link=link,
        reading=Reading.of(parse_columns(columns), parse_ranges(ranges)),
        outcomes=parse_outcomes(outcomes),
    )
    create_project(directory, request)
    print(f"Made {directory}. Run `dvc repro` there.")


@app.command()
def ingest(
    data: Annotated[Path, typer.Argument(help="New data, or a newer version of what was snapshotted.")],
    study: Annotated[Study | None, typer.Option(help="Needed if several studies have snapshots.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop what the new data does not have.")] = False,
    columns: ColumnsOption = None,
    ranges: RangeOption = None,
    outcomes: OutcomesOption = None,
    scale: ScaleOption = None,
) -> None:
    """Refresh the project's snapshot of your data, or add to it."""
    from streetshift.project.snapshots import ingest_data
    from streetshift.settings.columns import Reading
    from streetshift.tables.intake import Intake

    reading = Reading.of(parse_columns(columns), parse_ranges(ranges))
    receipt = ingest_data(
        data, study and study.value, Intake(reading, parse_outcomes(outcomes), scale, replace)
    )
    print(*receipt.lines(), "Updated the snapshot. Run `dvc repro`.", sep="\n")


@app.command()
def upgrade() -> None:
    """Bring the project in line with the installed streetshift."""
    from streetshift.project.upgrade import upgrade_project

    print("\n".join(upgrade_project() or ["The project is up to date."]))


@app.command()
def check() -> None:
    """Check params.yaml, and that the project was made by this code."""
    from streetshift.project.params import check_option_names
    from streetshift.settings.base import read_params

    check_project()
    check_option_names(read_params())


@app.command()
def check_method(
    study: Annotated[Literal["transfer", "lifelong"], typer.Argument(help="transfer or lifelong.")],
    method: Annotated[str, typer.Argument(help="One of yours, or of streetshift's.")],
) -> None:
    """Test a method against its study's contract, on generated data."""
    from streetshift.settings.lifelong import LifelongSettings
    from streetshift.settings.transfer import TransferSettings

    if study == "transfer":
        from streetshift.transfer.methods.contract import check_method as check_transfer

        results = check_transfer(method, TransferSettings.load())
    else:
        from streetshift.lifelong.methods.base import recipe_for
        from streetshift.lifelong.methods.contract import check_method as check_lifelong

        results = check_lifelong(recipe_for(method, LifelongSettings.load()))
    for rule, fault in results.items():
        print(f"passed  {rule}" if fault is None else f"FAILED  {rule}\n        But {fault}.")
    if any(results.values()):
        raise typer.Exit(1)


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
    from streetshift.project.guards import clean_up

    for folder, size in clean_up(with_cache=cache).items():
        print(f"Freed {size / 1e6:,.0f} MB in {folder}.")


@app.command()
def export(
    out: Annotated[Path, typer.Option(help="The zip file to write.")] = Path("results.zip"),
    data: Annotated[bool, typer.Option(help="Include the prepared data, predictions and models.")] = False,
    force: ForceOption = False,
) -> None:
    """Pack the project's results, with an index, hashes and attribution."""
    from streetshift.project.archive import export_results

    print(f"Wrote {export_results(out, with_data=data, force=force)} files to {out}.")


@app.command()
def verify(archive: Path) -> None:
    """Check every file of an exported archive against its manifest."""
    from streetshift.project.archive import verify_archive

    print(f"All {verify_archive(archive)} files in {archive} match the manifest.")
