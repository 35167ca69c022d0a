"""The FCU coverage analysis."""

from streetshift.income.coverage import settlement_coverage
from streetshift.income.joined import Joined
from streetshift.income.outputs import METRICS
from streetshift.runtime.files import write_json
from streetshift.settings.income import IncomeSettings
from streetshift.sources.synthetic import synthetic_mark


def run() -> None:
    settings, joined = IncomeSettings.load(), Joined.load()
    window, images_per_tract = settings.windows[0], settings.partition.images_per_tract
    result: dict[str, object] = {"status": "not_applicable", "reason": "There are no settlement boundaries."}
    if joined.has_settlement_boundaries:
        result = settlement_coverage(joined, window, settings.coverage, images_per_tract)
    criteria = {"window": window, "images_per_tract": images_per_tract, **settings.coverage.model_dump()}
    write_json(
        METRICS / "coverage.json", {**synthetic_mark(joined.synthetic), **result, "criteria": criteria}
    )
