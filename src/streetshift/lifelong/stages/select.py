"""Choose the model to deploy, on validation data alone."""

import shutil

from streetshift.errors import UserError
from streetshift.lifelong.paths import BEST_MODEL, METHOD_MODELS, VALIDATION_SCORES
from streetshift.runtime.files import atomic, read_json


def run() -> None:
    scores: dict[str, float] = read_json(VALIDATION_SCORES)["spearman"]
    if not scores:
        raise UserError(
            "No city has three validation photos with different labels, so no model can be chosen."
        )
    # A reference keeps every training photo, so it is deployed only if nothing else was fitted.
    best = max(scores, key=lambda method: (not _is_reference(method), scores[method]))
    with atomic(BEST_MODEL) as draft:
        shutil.copytree(METHOD_MODELS / best, draft)
    print(f"{BEST_MODEL} is {best}, with a validation Spearman of {scores[best]:.3f}.")


def _is_reference(method: str) -> bool:
    return bool(read_json(METHOD_MODELS / method / "model.json")["description"]["is_reference"])
