"""One fit, resumed from the work folder if the same inputs, settings and code have been fitted before."""

from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from streetshift.errors import NotEstimable, UserError
from streetshift.runtime.hashing import code_digest, digest
from streetshift.runtime.store import load_model, save_model
from streetshift.transfer.method import FitData, Fitted, NoOptions
from streetshift.transfer.methods import get_method, method_module
from streetshift.transfer.plan import Fit


def fit_hashes(fit: Fit, data: FitData) -> dict[str, str]:
    learner, options = _learner(fit)
    parts = [rows and vars(rows) for rows in (data.train, data.validation, data.target)]
    return {
        "inputs_sha256": digest(data.classes, parts, data.parent),
        "settings_sha256": digest(options, asdict(fit.run)),
        "code_sha256": code_digest(method_module(learner)),
    }


def fit_or_resume(fit: Fit, data: FitData, hashes: dict[str, str], work: Path) -> Fitted:
    folder = work / "transfer" / digest(hashes, _library_versions())[:32]
    # An absent or damaged entry is simply fitted again.
    with suppress(UserError):
        choices, weights = load_model(folder, "transfer fit")
        return Fitted(weights, choices)
    learner, options = _learner(fit)
    fitted = get_method(learner).fit(data, options, fit.run)
    if not all(np.isfinite(array).all() for array in fitted.weights.values()):
        raise NotEstimable("diverged: some weights are not finite")
    save_model(folder, "transfer fit", fitted.choices, fitted.weights)
    return fitted


def _learner(fit: Fit) -> tuple[str, Any]:
    """A continuation is plain training from the parent's weights, whatever objective made them."""
    return (fit.method, fit.options) if fit.budget is None else ("direct", NoOptions())


@cache
def _library_versions() -> list[str]:
    names = ("numpy", "scikit-learn", "torch", "xgboost", "xgboost-cpu")
    return [installed.version for name in names for installed in distributions(name=name)]
