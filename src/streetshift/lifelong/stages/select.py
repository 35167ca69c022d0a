"""Choose the model to deploy, on validation data alone, and measure its intervals."""

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.lifelong.deployment import LifelongStudy, deploy, fit_description, load_fit
from streetshift.lifelong.paths import BEST_MODEL, METRICS, VALIDATION_SCORES
from streetshift.runtime.files import read_json, write_csv, write_json
from streetshift.runtime.progress import log
from streetshift.settings.compute import Compute
from streetshift.trust.intervals import trust_summary


def run() -> None:
    method, study = _best_method(), LifelongStudy.load()

    model, trust = deploy(*load_fit(method), study, Compute.load())

    model.save(BEST_MODEL)
    mark = synthetic_mark(study.dataset.synthetic)
    write_csv(METRICS / "trust.csv", trust.assign(**mark))
    summary = {
        kind: trust_summary(rows.groupby("city", as_index=False).mean(numeric_only=True))
        for kind, rows in trust.groupby("cities")
    }
    write_json(METRICS / "trust.json", {"method": method} | summary | mark)


def _best_method() -> str:
    scores: dict[str, float] = read_json(VALIDATION_SCORES)["spearman"]
    if not scores:
        raise UserError(
            "No city has three validation photos with different labels, so no model can be chosen."
        )
    # A reference keeps every training photo, so it is chosen only if nothing else was fitted.
    best = max(scores, key=lambda method: (not fit_description(method)["is_reference"], scores[method]))
    log.info(f"{BEST_MODEL} is {best}, with a validation Spearman of {scores[best]:.3f}.")
    return best
