"""Commands that make and check a results archive."""

from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.options import ForceOption

app = typer.Typer()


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
