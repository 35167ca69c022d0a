"""Commands of the lifelong study's learning side."""

from typing import Annotated

import typer

from streetshift.cli.compute import compute_options
from streetshift.cli.stage import run_stage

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
