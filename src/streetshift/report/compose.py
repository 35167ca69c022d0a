"""From the saved results to the report's content."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streetshift.errors import UserError
from streetshift.report.chapters import data, income, lifelong, transfer
from streetshift.report.chapters.income import income_summary
from streetshift.report.chapters.provenance import provenance
from streetshift.report.document import Chapter, Document, Part, Summary
from streetshift.report.findings.lifelong import lifelong_summary
from streetshift.report.findings.transfer import read_tasks, task_summary
from streetshift.report.results import STUDIES, Results
from streetshift.settings.base import Section, Studies
from streetshift.settings.compute import Compute
from streetshift.settings.income import IncomeSettings
from streetshift.settings.lifelong import LifelongSettings
from streetshift.settings.photos import PhotoSettings
from streetshift.settings.transfer import TransferSettings

_DATA = (
    "A spatial split holds out one side of a city. An image near that side, or from the same capture "
    "sequence, would give its answers away, so it is excluded from training."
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
    summaries, data_parts, chapters = [], [], []
    for name in studies:
        if not results.ran(name):
            raise UserError(f"The {name} study has no results yet. Run `dvc repro` first.")
        study, synthetic = _READERS[name](results), results.synthetic(name)
        settings |= {section.key: section.model_dump(mode="json") for section in study.settings}
        summaries += [replace(summary, synthetic=synthetic) for summary in study.summaries]
        data_parts += [replace(part, synthetic=synthetic) for part in (*study.data, data.gate(results, name))]
        parts = [replace(part, synthetic=synthetic) for part in study.parts]
        chapters.append(Chapter(name.capitalize(), study.introduction, parts))
    if studies:
        chapters = [
            Chapter("Data", _DATA, data_parts),
            *chapters,
            provenance(results, studies, settings, commit),
        ]
    return Document("streetshift report", summaries, chapters, list(filter(results.synthetic, studies)))


def _transfer(results: Results) -> _Study:
    settings = TransferSettings.load()
    tasks = read_tasks(results, settings)
    summaries = [task_summary(task, results) for task in tasks]
    parts = transfer.transfer_parts(tasks, results, settings)
    return _Study([settings], summaries, data.transfer_data(results), transfer.INTRODUCTION, parts)


def _lifelong(results: Results) -> _Study:
    settings = LifelongSettings.load()
    parts = lifelong.lifelong_parts(results, settings)
    photos = PhotoSettings.load()
    return _Study(
        [photos, settings],
        [lifelong_summary(results)],
        data.lifelong_data(results, photos.split.method),
        lifelong.INTRODUCTION,
        parts,
    )


def _income(results: Results) -> _Study:
    settings = IncomeSettings.load()
    parts = income.income_parts(results, settings)
    return _Study(
        [settings], [income_summary(results, settings)], data.income_data(results), income.INTRODUCTION, parts
    )


_READERS = {"transfer": _transfer, "lifelong": _lifelong, "income": _income}
