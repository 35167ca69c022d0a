"""Stage commands of the transfer study, and the download of its data."""

from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.options import compute_options
from streetshift.cli.stage import run_stage

app = typer.Typer(
    help="Stages of the cross-city transfer study. They read params.yaml.", no_args_is_help=True
)
fetch = typer.Typer()


@app.command()
def demo() -> None:
    """Write synthetic Global Streetscapes tables."""
    run_stage("transfer", "demo")


@app.command()
def prepare() -> None:
    """Partition the source in space, and fit the preprocessing."""
    run_stage("transfer", "prepare")


@app.command()
def gate() -> None:
    """Check the prepared data against the suites in expectations/."""
    run_stage("transfer", "gate")


@app.command()
@compute_options
def fit(method: str) -> None:
    """Fit one method in the primary setting."""
    run_stage("transfer", "fit", method)


@app.command()
def best() -> None:
    """Choose each task's model to deploy, on source validation."""
    run_stage("transfer", "best")


@app.command()
@compute_options
def spatial(setting: str) -> None:
    """Refit in one further spatial setting."""
    run_stage("transfer", "spatial", setting)


@app.command()
@compute_options
def continuation(parent: str) -> None:
    """Continue a method's saved models with a few local labels, and with none."""
    run_stage("transfer", "continuation", parent)


@app.command()
@compute_options
def sensitivity(name: str) -> None:
    """Run one sensitivity analysis."""
    run_stage("transfer", "sensitivity", name)


@app.command()
def summary() -> None:
    """Score the saved predictions, and write the metrics and tables."""
    run_stage("transfer", "summary")


@fetch.command("global-streetscapes")
def fetch_global_streetscapes(
    city: Annotated[list[str], typer.Option(help="A city's name or city_id. Repeatable.")],
    out: Annotated[Path, typer.Option(help="The folder to fill.")] = Path("global-streetscapes"),
    revision: Annotated[str | None, typer.Option(help="Default: the pinned one.")] = None,
    perception: Annotated[bool, typer.Option(help="Include the table that the composite needs.")] = True,
) -> None:
    """Download the tables of some cities. Run it again to resume."""
    from streetshift.datasets.provenance import GLOBAL_STREETSCAPES
    from streetshift.datasets.streetscapes import REVISION, fetch_streetscapes

    fetch_streetscapes(out, city, revision or REVISION, perception)
    print(f"Saved in {out}. {GLOBAL_STREETSCAPES}")
