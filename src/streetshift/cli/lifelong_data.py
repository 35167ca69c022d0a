"""Commands for the lifelong study's photos and labels."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.options import ColumnsOption, ForceOption, OutcomesOption, parse_columns, parse_outcomes
from streetshift.cli.stage import run_stage

stages = typer.Typer()
commands = typer.Typer()
fetch = typer.Typer()


@stages.command()
def demo() -> None:
    """Draw synthetic street scenes, with pairwise votes."""
    run_stage("lifelong", "demo")


@stages.command("rate")
def rate_source() -> None:
    """Read the photos' labels, and turn votes into scores."""
    run_stage("lifelong", "rate")


@stages.command()
def prepare() -> None:
    """Merge identical photos and split each city."""
    run_stage("lifelong", "prepare")


@stages.command()
def gate() -> None:
    """Check counts, missing labels and leakage before training."""
    run_stage("lifelong", "gate")


class Method(StrEnum):
    trueskill = "trueskill"
    bradley_terry = "bradley_terry"


@commands.command()
def rate(
    votes: Annotated[Path, typer.Argument(help="A table of left, right and winner, or a public vote file.")],
    out: Annotated[Path, typer.Option(help="The scores, as .csv or .parquet.")],
    method: Annotated[Method, typer.Option(help="bradley_terry ignores vote order.")] = Method.trueskill,
    min_votes: Annotated[int, typer.Option(min=1, help="An image with fewer gets no score.")] = 3,
    dimension: Annotated[
        str | None, typer.Option(help="The one question to rate, or its name if the file gives none.")
    ] = None,
    draw_margin: Annotated[
        float, typer.Option(min=0.01, max=25, help="TrueSkill's; the Place Pulse site used 2.156.")
    ] = 0.7404666,
    file_order: Annotated[
        bool, typer.Option("--file-order", help="Take votes as listed, even if they have times.")
    ] = False,
    columns: ColumnsOption = None,
    outcomes: OutcomesOption = None,
    force: ForceOption = False,
) -> None:
    """Turn pairwise votes into scores with uncertainty."""
    from streetshift.lifelong.data.vote_file import rate_file
    from streetshift.settings.photos import Ratings

    settings = Ratings(method=method.value, min_votes=min_votes, draw_margin=draw_margin)
    rate_file(
        votes,
        out,
        settings,
        dimension,
        by_time=not file_order,
        columns=parse_columns(columns),
        outcomes=parse_outcomes(outcomes),
        force=force,
    )


@fetch.command()
def specs(
    out: Annotated[Path, typer.Option(help="The folder to download into.")] = Path("specs"),
    revision: Annotated[str, typer.Option(help="A branch or commit of the data set.")] = "main",
) -> None:
    """SPECS: 400 street photos of five cities, rated on all seven dimensions."""
    from streetshift.sources.perception.specs_download import fetch_specs

    fetch_specs(out, revision)
    print(f"Next: streetshift init DIR --study lifelong --data {out}")
