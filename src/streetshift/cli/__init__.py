"""The `streetshift` command. Commands import what they need when they run, so that --help is quick."""

import typer

from streetshift.cli import deploy, income, lifelong, project, report, transfer, use
from streetshift.cli.failures import plain_failures
from streetshift.runtime.process import own_process, show_messages

app = typer.Typer(
    help="Measure and reduce how much street-view models misjudge cities they were not trained on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(project.app)
app.add_typer(report.app)
app.add_typer(use.app)
app.add_typer(deploy.app, name="deploy")
app.add_typer(transfer.app, name="transfer")
lifelong.app.add_typer(lifelong.stages)
app.add_typer(lifelong.app, name="lifelong")
app.add_typer(lifelong.commands)
app.add_typer(income.app, name="income")

fetch = typer.Typer(help="Download a public data set.", no_args_is_help=True)
fetch.add_typer(transfer.fetch)
fetch.add_typer(lifelong.fetch)
fetch.add_typer(income.fetch)
app.add_typer(fetch, name="fetch")


def main() -> None:
    own_process()
    show_messages()
    with plain_failures():
        app(prog_name="streetshift")
