"""metrics/income.json: the primary outcome and window, in the outcome's own units."""

from streetshift.datasets.provenance import synthetic_mark
from streetshift.evaluation.bootstrap import defined
from streetshift.income import paths
from streetshift.income.results.predictions import Predictions
from streetshift.income.results.scoring import score_direction
from streetshift.runtime.files import write_json
from streetshift.runtime.progress import log
from streetshift.settings.base import Studies
from streetshift.settings.income import Bootstrap, IncomeSettings


def run() -> None:
    is_on = Studies.load().income
    write_json(
        paths.HEADLINE, summarise(Predictions.load(), IncomeSettings.load().bootstrap) if is_on else {}
    )


def summarise(predictions: Predictions, bootstrap: Bootstrap) -> dict[str, object]:
    summary: dict[str, object] = {**synthetic_mark(predictions.synthetic)}
    for direction in predictions.primary():
        if direction.not_estimable:
            summary[direction.name] = {"not_estimable": direction.not_estimable}
            log.info(f"{direction.name} is not estimable: {direction.not_estimable}")
            continue
        summary[direction.name] = {
            model: {metric: defined(interval) for metric, interval in metrics.items()}
            for model, metrics in score_direction(predictions.rows(direction), bootstrap).items()
        }
    return summary
