"""One fit, resumed from the work folder if the same inputs, settings and code have been fitted before."""

from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np

from streetshift.errors import NotEstimable, UserError
from streetshift.runtime.environment import library_versions
from streetshift.runtime.files import WORK
from streetshift.runtime.hashing import code_digest, digest
from streetshift.runtime.store import Arrays, load_model, save_model
from streetshift.transfer.method import FitData, Fitted, NoOptions, Run
from streetshift.transfer.methods import get_method, method_module
from streetshift.transfer.plan import Fit

# The device and precision mean nothing to these, and working them out would import PyTorch.
WITHOUT_PYTORCH = ("constant", "linear", "boosted_trees", "coral")


def fit_hashes(fit: Fit, data: FitData) -> dict[str, str]:
    learner, options = _learner(fit)
    parts = [rows and vars(rows) for rows in (data.train, data.validation, data.target)]
    return {
        "inputs_sha256": digest(data.classes, parts, data.parent),
        "settings_sha256": digest(options, _as_it_runs_here(fit.run, learner)),
        "code_sha256": code_digest(method_module(learner)),
    }


def fit_or_resume(fit: Fit, data: FitData, hashes: dict[str, str]) -> Fitted:
    folder = WORK / "transfer" / digest(hashes, _library_versions())[:32]
    try:
        outcome, weights = load_model(folder, "transfer fit")
    except UserError:
        # An absent or damaged entry is simply fitted again.
        outcome, weights = _fit(fit, data)
        save_model(folder, "transfer fit", outcome, weights)
    if "obstacle" in outcome:
        raise NotEstimable(outcome["obstacle"])
    return Fitted(weights, outcome["choices"])


def _fit(fit: Fit, data: FitData) -> tuple[dict[str, Any], Arrays]:
    """A fit that diverged would do so again, so that outcome is kept like any other."""
    learner, options = _learner(fit)
    try:
        fitted = get_method(learner).fit(data, options, fit.run)
    except NotEstimable as obstacle:
        return {"obstacle": str(obstacle)}, {}
    if not all(np.isfinite(array).all() for array in fitted.weights.values()):
        return {"obstacle": "diverged: some weights are not finite"}, {}
    return {"choices": fitted.choices}, fitted.weights


def _learner(fit: Fit) -> tuple[str, Any]:
    """A continuation is plain training from the parent's weights, whatever objective made them."""
    return (fit.method, fit.options) if fit.budget is None else ("direct", NoOptions())


def _as_it_runs_here(run: Run, learner: str) -> dict[str, Any]:
    """`auto` means one thing on this machine, and another on the next that the work folder is moved to."""
    settings = asdict(run)
    device, precision = settings.pop("device"), settings.pop("precision")
    if learner in WITHOUT_PYTORCH:
        return settings
    from streetshift.runtime.arithmetic import arithmetic

    return settings | {"arithmetic": arithmetic(device, precision)}


@cache
def _library_versions() -> dict[str, str]:
    return library_versions(("numpy", "scikit-learn", "torch", "xgboost", "xgboost-cpu"))
