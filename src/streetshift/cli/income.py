"""Commands of the census-income study."""

from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.stage import run_stage

app = typer.Typer(
    help="Stages of the census-income study. `dvc repro` runs them in order.", no_args_is_help=True
)
fetch = typer.Typer()


@app.command()
def demo() -> None:
    """Generate a synthetic census in IBGE's formats, with images."""
    run_stage("income", "demo")


@app.command()
def join() -> None:
    """Read tracts, outcomes and images, and find each image's tract."""
    run_stage("income", "join")


@app.command()
def prepare() -> None:
    """Partition the tracts and average their images."""
    run_stage("income", "prepare")


@app.command()
def gate() -> None:
    """Check the prepared data against the suites in expectations/."""
    run_stage("income", "gate")


@app.command()
def fit() -> None:
    """Fit the models in each area and predict the others."""
    run_stage("income", "fit")


@app.command()
def score() -> None:
    """Score every outcome, window and direction, with intervals."""
    run_stage("income", "score")


@app.command()
def maps() -> None:
    """Write the tract predictions as a GeoPackage, and draw them."""
    run_stage("income", "maps")


@app.command()
def coverage() -> None:
    """Say whether the imagery covers enough settlements (FCUs) to classify them."""
    run_stage("income", "coverage")


@app.command()
def summary() -> None:
    """Write metrics/income.json."""
    run_stage("income", "summary")


@fetch.command()
def ibge(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")],
    state: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: SP and RJ.")] = None,
    release: Annotated[str, typer.Option(help="Of the income table: 2026, or 2025 (no median).")] = "2026",
    url: Annotated[str | None, typer.Option(help="A mirror of IBGE's Censo_Demografico_2022 folder.")] = None,
) -> None:
    """Download the 2022 census's incomes, tracts and FCU boundaries."""
    from streetshift.datasets.ibge import CENSUS_URL, fetch_census

    for path in fetch_census(folder, state or ["SP", "RJ"], release, url or CENSUS_URL):
        print(path)
