"""What made these results: the revision, the settings, the data, and whom to credit."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from streetshift import __version__
from streetshift.datasets.provenance import CREDITS
from streetshift.gates.receipt import receipt_path
from streetshift.report.document import Chapter, Part
from streetshift.report.results import Results
from streetshift.report.wording import plain_table

# A commit holds the report's hash, so the report cannot hold the commit's.
_NO_COMMIT = (
    "This copy belongs to the commit whose dvc.lock lists it. "
    "For a copy that names the commit, run: streetshift report --out FILE"
)


def provenance(
    results: Results, studies: Sequence[str], settings: Mapping[str, Any], commit: str | None
) -> Chapter:
    """Call this last: it lists every file that the other chapters read."""
    prepared = [(study, results.json(receipt_path(study).as_posix())["checked_sha256"]) for study in studies]
    caption = (
        "One hash of a study's prepared files and the rules that they passed. dvc.lock has the raw data's."
    )
    data = plain_table("Prepared data", caption, pd.DataFrame(prepared, columns=["study", "SHA-256"]))
    files = pd.DataFrame(sorted(results.hashes.items()), columns=["file", "SHA-256"])
    values = pd.DataFrame(flatten(settings), columns=["setting", "value"])
    credits = pd.DataFrame([line.split(": ", 1) for line in CREDITS], columns=["data set", "credit"])
    terms = "Results derived from one of these data sets carry its credit and terms. Not every run uses them."
    return Chapter(
        "Provenance",
        f"Made by streetshift {__version__}. {commit or _NO_COMMIT}",
        [
            Part("Hashes", "", [data], [plain_table("The result files behind this report", "", files)]),
            Part("Settings", "", more=[plain_table("Every setting of the studies that ran", "", values)]),
            Part("Attribution", terms, [plain_table("Public data sets", "", credits)]),
        ],
    )


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key, with its value as JSON."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False, default=str)
