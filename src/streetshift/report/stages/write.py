"""Write the report, and print the results in brief."""

import re
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from streetshift.report.compose import compose
from streetshift.report.document import Document, Summary
from streetshift.report.files import write_page
from streetshift.runtime.progress import log

REPORT = Path("metrics/report.html")


def run() -> None:
    publish(compose(), REPORT)


def publish(document: Document, path: Path) -> None:
    write_page(document, path)
    print_headlines(document.summaries)
    log.info(f"The report is {path}")


def print_headlines(summaries: Sequence[Summary]) -> None:
    # Names are the user's text: no markup, no emoji codes, no escape sequences.
    console = Console(markup=False, emoji=False, highlight=False)
    for summary in summaries:
        console.print(_printable(f"{summary.title}{' (synthetic data)' * summary.synthetic}"), style="bold")
        for finding in summary.findings:
            if finding.bad or finding.brief:
                console.print(_printable(f"{finding.topic}: {finding.text}"))
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for column in summary.headline:
            table.add_column(_printable(column), overflow="fold")
        for row in summary.headline.itertuples(index=False):
            table.add_row(*map(_printable, row))
        console.print(table, "")


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
