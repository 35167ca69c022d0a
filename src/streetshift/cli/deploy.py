"""Commands that make a usable model of any of a project's fits."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from streetshift.cli.options import DEVICE, ForceOption
from streetshift.cli.stage import check_project
from streetshift.errors import UserError
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.process import importing

app = typer.Typer(
    help="Give any of this project's fits intervals and a card, so that it can be used as `best` can.",
    no_args_is_help=True,
)

Method = Annotated[str, typer.Argument(help="A method that `dvc repro` has fitted.")]
Out = Annotated[Path, typer.Option(help="A new folder for the model.")]

# DVC deletes a stage's outputs before it runs the stage.
_DVC_OUTPUTS = (
    *(
        "models/transfer",
        "models/fits",
        "models/candidates",
        "models/lifelong/best",
        "models/lifelong/methods",
    ),
    *("data/prepared", "data/predictions", "data/demo", "metrics"),
)


@app.command()
def transfer(
    method: Method,
    out: Out,
    task: Annotated[str | None, typer.Option(help="Needed if there are several.")] = None,
    city: Annotated[str | None, typer.Option(help="The target, for a method that adapts to one.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the lowest.")] = None,
    force: ForceOption = False,
) -> None:
    """A model of descriptor tables, for `predict`, `calibrate` and `suggest`."""
    _check("transfer", out, force)
    with importing():
        from streetshift.transfer.deployment import TransferStudy, deploy, find_fit

    study = TransferStudy.load()
    fit = find_fit(study.settings, method, task, city, seed)
    model, trust = deploy(fit, study)
    model.save(out)
    print(f"{method} for {model.task}, seed {fit.about['seed']}.")
    _report(((row["city"], row["coverage"]) for row in trust), out)


@app.command()
def lifelong(
    method: Method, out: Out, device: Annotated[str | None, DEVICE] = None, force: ForceOption = False
) -> None:
    """A model of photos, for `score` and `absorb`."""
    _check("lifelong", out, force)
    with importing():
        from streetshift.lifelong.deployment import LifelongStudy, deploy, find_fit
        from streetshift.settings.compute import Compute, overriding
        from streetshift.settings.lifelong import LifelongSettings

    study = LifelongStudy.load()
    with overriding(device=device):
        model, trust = deploy(
            *find_fit(LifelongSettings.load(), method, study.dataset), study, Compute.load()
        )
    model.save(out)
    if model.learner.is_reference:
        print(f"{method} is a reference: the model holds the features of every training photo.")
    _report(trust[trust["cities"] == "seen"].groupby("city")["coverage"].mean().dropna().items(), out)


def _check(study: str, out: Path, force: bool) -> None:
    from streetshift.gates.receipt import require_passed

    check_project()
    for folder in map(Path, _DVC_OUTPUTS):
        if out.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{folder} belongs to `dvc repro`, which may delete {out}. Try models/mine.")
    Outputs("deploy", force=force).check_model(out)
    require_passed(study)


def _report(coverages: Iterable[tuple[str, float | None]], out: Path) -> None:
    for city, coverage in coverages:
        if coverage is not None:
            print(f"{city}: the intervals or sets hold {coverage:.0%} of the test labels.")
    print(f"Wrote {out}. Read {out / 'MODEL_CARD.md'} before you use it.")
