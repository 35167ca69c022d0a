"""Commands of the lifelong study, and for its photos and labels."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.options import (
    ColumnsOption,
    ForceOption,
    OutcomesOption,
    compute_options,
    parse_columns,
    parse_outcomes,
)
from streetshift.cli.stage import run_stage
from streetshift.errors import UserError

app = typer.Typer(help="Stages of the lifelong study. `dvc repro` runs them in order.", no_args_is_help=True)


@app.command()
@compute_options
def embed() -> None:
    """Embed the photos that are not in the token cache yet."""
    run_stage("lifelong", "embed")


@app.command()
@compute_options
def fit(method: Annotated[str, typer.Argument(help="A name under lifelong.method in params.yaml.")]) -> None:
    """Take one method through the cities, and write its predictions and model."""
    run_stage("lifelong", "fit", method)


@app.command()
@compute_options
def experiment(name: Annotated[str, typer.Argument(help="ablations, sensitivity or orders.")]) -> None:
    """Fit variants of HVSP-LL."""
    run_stage("lifelong", "experiment", name)


@app.command()
def folds() -> None:
    """Compare the analytic learner with the ridge probe on repeated spatial folds."""
    run_stage("lifelong", "folds")


@app.command()
def score() -> None:
    """Turn the predictions into the tables in metrics/lifelong/."""
    run_stage("lifelong", "score")


@app.command()
def select() -> None:
    """Copy the best model on validation data to models/lifelong/best."""
    run_stage("lifelong", "select")


@app.command()
def explain() -> None:
    """Draw HVSP-LL's anchors, and its reading of some test photos."""
    run_stage("lifelong", "explain")


@app.command()
def summary() -> None:
    """Write metrics/lifelong.json."""
    run_stage("lifelong", "summary")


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
    from streetshift.runtime.files import write_csv, write_parquet
    from streetshift.runtime.outputs import Outputs
    from streetshift.use.ids import with_text_ids
    from streetshift.use.rate import rate as rate_votes

    writers = {".csv": write_csv, ".parquet": write_parquet}
    if out.suffix.lower() not in writers:
        raise UserError(f"--out must end in {' or '.join(writers)}, not {out.name}.")
    outputs, junk_path = Outputs("rate", [votes], force), out.with_name(f"{out.stem}.junk.csv")
    outputs.check(out)
    scores, junk = rate_votes(
        votes,
        method=method.value,
        min_votes=min_votes,
        dimension=dimension,
        draw_margin=draw_margin,
        file_order=file_order,
        columns=parse_columns(columns),
        outcomes=parse_outcomes(outcomes),
        return_junk=True,
    )
    if len(junk):
        outputs.check(junk_path)
    with outputs.writing(out):
        writers[out.suffix.lower()](out, with_text_ids(scores).sort_values("image_id"))
    if len(junk):
        with outputs.writing(junk_path):
            write_csv(junk_path, junk)
        print(f"{junk_path} lists the junk rows.")
    else:
        # A list left by an earlier run would describe other votes.
        outputs.remove(junk_path)
    print(f"Wrote {out}.")


@fetch.command()
def specs(
    out: Annotated[Path, typer.Option(help="The folder to download into.")] = Path("specs"),
    revision: Annotated[str, typer.Option(help="A branch or commit of the data set.")] = "main",
) -> None:
    """SPECS: 400 street photos of five cities, rated on all seven dimensions."""
    from streetshift.datasets.specs import fetch_specs

    fetch_specs(out, revision)
    print(f"Next: streetshift init DIR --study lifelong --data {out}")
