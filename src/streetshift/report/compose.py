"""From the saved results to the report's content."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from streetshift import __version__
from streetshift.datasets.provenance import CREDITS
from streetshift.errors import UserError
from streetshift.gates.receipt import receipt_path
from streetshift.report.chapters import data, income, lifelong, transfer
from streetshift.report.chapters.lifelong_findings import lifelong_summary
from streetshift.report.chapters.transfer_findings import read_tasks, task_summary
from streetshift.report.document import Chapter, Document, Part, Summary
from streetshift.report.results import STUDIES, Results
from streetshift.report.wording import OwnFiles, flatten, plain_table
from streetshift.settings.base import Section, Studies
from streetshift.settings.compute import Compute
from streetshift.settings.income import IncomeSettings
from streetshift.settings.lifelong import LifelongSettings
from streetshift.settings.methods import OwnMethods
from streetshift.settings.photos import PhotoSettings
from streetshift.settings.transfer import TransferSettings

_DATA = (
    "A spatial split holds out one side of a city. An image near that side, or from the same capture "
    "sequence, would give its answers away, so it is excluded from training."
)
# A commit holds the report's hash, so the report cannot hold the commit's.
_NO_COMMIT = (
    "This copy belongs to the commit whose dvc.lock lists it. "
    "For a copy that names the commit, run: streetshift report --out FILE"
)


@dataclass(frozen=True)
class _Study:
    settings: Sequence[Section]
    summaries: Iterable[Summary]
    data: Iterable[Part]
    introduction: str
    parts: Iterable[Part]


def compose(commit: str | None = None) -> Document:
    results, switches, compute = Results(), Studies.load(), Compute.load()
    studies = [study for study in STUDIES if getattr(switches, study)]
    settings: dict[str, Any] = {"compute": {"device": compute.device, "precision": compute.precision}}
    own_methods = OwnMethods.load().model_dump()
    summaries, data_parts, chapters = [], [], []
    for name in studies:
        if not results.ran(name):
            raise UserError(f"The {name} study has no results yet. Run `dvc repro` first.")
        own = own_methods.get(name, {})
        study, synthetic = _READERS[name](results, own), results.synthetic(name)
        settings |= {f"{OwnMethods.key}.{name}": own} if own else {}
        settings |= {section.key: section.model_dump(mode="json") for section in study.settings}
        summaries += [replace(summary, synthetic=synthetic) for summary in study.summaries]
        data_parts += [replace(part, synthetic=synthetic) for part in (*study.data, data.gate(results, name))]
        parts = [replace(part, synthetic=synthetic) for part in study.parts]
        chapters.append(Chapter(name.capitalize(), study.introduction, parts))
    if studies:
        chapters = [
            Chapter("Data", _DATA, data_parts),
            *chapters,
            _provenance(results, studies, settings, commit),
        ]
    return Document("streetshift report", summaries, chapters, list(filter(results.synthetic, studies)))


def _provenance(
    results: Results, studies: Sequence[str], settings: Mapping[str, Any], commit: str | None
) -> Chapter:
    """Call this last: it lists every file that the other chapters read."""
    prepared = [(study, results.json(receipt_path(study).as_posix())["checked_sha256"]) for study in studies]
    caption = (
        "One hash of a study's prepared files and the rules that they passed. dvc.lock has the raw data's."
    )
    hashes = plain_table("Prepared data", caption, pd.DataFrame(prepared, columns=["study", "SHA-256"]))
    files = pd.DataFrame(sorted(results.hashes.items()), columns=["file", "SHA-256"])
    values = pd.DataFrame(flatten(settings), columns=["setting", "value"])
    credits = pd.DataFrame([line.split(": ", 1) for line in CREDITS], columns=["data set", "credit"])
    terms = "Results derived from one of these data sets carry its credit and terms. Not every run uses them."
    return Chapter(
        "Provenance",
        f"Made by streetshift {__version__}. {commit or _NO_COMMIT}",
        [
            Part("Hashes", "", [hashes], [plain_table("The result files behind this report", "", files)]),
            Part("Settings", "", more=[plain_table("Every setting of the studies that ran", "", values)]),
            Part("Attribution", terms, [plain_table("Public data sets", "", credits)]),
        ],
    )


def _transfer(results: Results, own: OwnFiles) -> _Study:
    settings = TransferSettings.load()
    tasks = read_tasks(results, settings, own)
    summaries = [task_summary(task, results) for task in tasks]
    parts = transfer.transfer_parts(tasks, results, settings, own)
    return _Study([settings], summaries, data.transfer_data(results), transfer.INTRODUCTION, parts)


def _lifelong(results: Results, own: OwnFiles) -> _Study:
    settings = LifelongSettings.load()
    parts = lifelong.lifelong_parts(results, settings, own)
    photos = PhotoSettings.load()
    return _Study(
        [photos, settings],
        [lifelong_summary(results, own)],
        data.lifelong_data(results, photos.split.method),
        lifelong.INTRODUCTION,
        parts,
    )


def _income(results: Results, _: OwnFiles) -> _Study:
    settings = IncomeSettings.load()
    parts = income.income_parts(results, settings)
    return _Study(
        [settings],
        [income.income_summary(results, settings)],
        data.income_data(results),
        income.INTRODUCTION,
        parts,
    )


_READERS = {"transfer": _transfer, "lifelong": _lifelong, "income": _income}
