"""Write the report, and print the results in brief."""

from pathlib import Path

from streetshift.report.compose import compose
from streetshift.report.document import Document
from streetshift.report.page import write_page
from streetshift.report.terminal import print_headlines

REPORT = Path("metrics/report.html")


def run() -> None:
    publish(compose(), REPORT)


def publish(document: Document, path: Path) -> None:
    write_page(document, path)
    print_headlines(document.summaries)
    print(f"The report is {path}")
