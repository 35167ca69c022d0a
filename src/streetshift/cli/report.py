"""`streetshift report`."""

from contextlib import ExitStack, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streetshift.cli.options import ForceOption
from streetshift.cli.stage import check_project, run_stage
from streetshift.errors import UserError

if TYPE_CHECKING:
    from streetshift.report.document import Document

app = typer.Typer()

_COMPARISON = Path("comparison.html")


class FigureFormat(StrEnum):
    svg = "svg"
    pdf = "pdf"


@app.command()
def report(
    out: Annotated[Path | None, typer.Option(help="Write the page here, and name the commit in it.")] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(
            metavar="REV",
            help="A git revision or DVC experiment to set beside the workspace, or beside a second one.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(help="Save every figure and its numbers in this folder.")
    ] = None,
    kind: Annotated[FigureFormat, typer.Option("--format", help="Of the saved figures.")] = FigureFormat.svg,
    force: ForceOption = False,
) -> None:
    """Write metrics/report.html from the saved results."""
    if out and out.is_dir():
        raise UserError(f"--out names a file, but {out} is a folder.")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out must end in .html, not {out.name!r}. Figures go in --figures.")
    if figures and figures.is_file():
        raise UserError(f"--figures names a folder, but {figures} is a file.")
    if not (out or compare or figures):
        run_stage("report", "write")
        return

    from streetshift.report.files import exhibit_files, write_files
    from streetshift.report.stages.write import REPORT, publish
    from streetshift.runtime.outputs import Outputs

    outputs, page = Outputs("report", force=force), out or (_COMPARISON if compare else None)
    # The stage replaces its own page at every run, and a copy from `dvc pull` has no record.
    guarded = page if page and page.resolve() != REPORT.resolve() else None
    if guarded:
        outputs.check(guarded)
    document = _comparison(compare) if compare else _with_commit()
    if figures:
        files = exhibit_files(document, figures, kind.value)
        write_files(files, outputs)
        print(f"Wrote {len(files)} files to {figures}")
    if page:
        with outputs.writing(guarded) if guarded else nullcontext():
            publish(document, page)


def _with_commit() -> "Document":
    from streetshift.report.compose import compose
    from streetshift.report.results import describe_commit

    check_project()
    return compose(describe_commit())


def _comparison(revisions: list[str]) -> "Document":
    from streetshift.report.compare import Side, compare
    from streetshift.report.results import Results, results_at

    if len(revisions) > 2:
        raise UserError("Give --compare once or twice: it sets two results side by side.")
    with ExitStack() as stack:
        sides = [Side(name, *stack.enter_context(results_at(name))) for name in revisions]
        first, second, *_ = *sides, Side("workspace", "the working folder", Results())
        return compare(first, second)
