"""Facts about what a model is shown: forbidden features, leaked statistics and give-away targets."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from streetshift.sources.roles import describes_the_record, eligible_features

Floats = np.typing.NDArray[np.float64]

_KEPT = 0.97
_REFITS = 3
_PENALTY = 1e-3


def forbidden_features(features: Collection[str], forbidden: Collection[str], label: str) -> pd.DataFrame:
    """By the rule with which `init` leaves columns out, and with `forbidden` besides."""
    allowed = set(eligible_features(features, forbidden))
    hint = ", named like an id, a position, a time or a camera's setting; rename it if it is none"
    facts = [(label + name + hint * describes_the_record(name), name not in allowed) for name in features]
    return pd.DataFrame(facts, columns=["subject", "forbidden"])


def preprocessing_errors(
    train: pd.DataFrame, stored: Mapping[str, Mapping[str, float]], label: str
) -> pd.DataFrame:
    """How far each column's stored median, mean and scale lie from those of the training rows alone."""
    values = _with_log1p(train[list(stored)], [name for name in stored if stored[name]["log1p"]])
    recomputed = np.column_stack(_statistics(values))
    claimed = np.array([[column[key] for key in ("median", "mean", "scale")] for column in stored.values()])
    error = np.abs(claimed - recomputed).max(axis=1) / np.abs(recomputed).max(axis=1)
    return pd.DataFrame({"subject": [label + name for name in stored], "relative_error": error})


def linear_probe(
    train: pd.DataFrame,
    validation: pd.DataFrame,
    features: list[str],
    target: str,
    counts: Collection[str],
    label: str,
) -> pd.DataFrame:
    """Validation R2 of a ridge on raw and on transformed features: log1p can hide a linear leak or make one.

    Classes are probed as indicator columns.
    """
    rows = pd.concat([train, validation], ignore_index=True)
    truth = rows[target] if rows[target].dtype.kind == "f" else pd.get_dummies(rows[target], dtype=float)
    outcome, split = truth.to_numpy(dtype=float).reshape(len(rows), -1), len(train)
    facts = []
    for form, logged in (("raw", []), ("transformed", [name for name in features if name in counts])):
        values = _with_log1p(rows[features], logged)
        median, mean, scale = _statistics(values[:split])
        r2, weights = _probe((_filled(values, median) - mean) / scale, outcome, split)
        heaviest = ", ".join(features[index] for index in np.argsort(-weights)[:3])
        facts.append((f"{label}{target} from {form} features, chiefly {heaviest}", r2))
    return pd.DataFrame(facts, columns=["subject", "r2"])


def _probe(values: Floats, outcome: Floats, split: int) -> tuple[float, Floats]:
    """The best R2 on all rows or without the worst-fitted few, and each feature's largest weight.

    A handful of failed segmentations would otherwise hide a leak in all the other rows.
    """
    train, validation = np.arange(split), np.arange(split, len(values))
    fitted, scored, best = train, validation, -np.inf
    for _ in range(_REFITS + 1):
        weights, intercept = _ridge(values[fitted], outcome[fitted])
        errors = values @ weights + intercept - outcome
        # What is left of a rare class can be constant, and is then no evidence of a leak.
        if np.ptp(outcome[scored], axis=0).any():
            spread = outcome[scored].var(axis=0)
            best = max(best, 1 - np.square(errors[scored]).mean(axis=0)[spread > 0].sum() / spread.sum())
        errors = np.abs(errors).sum(axis=1)
        fitted, scored = (
            rows[errors[rows] <= np.quantile(errors[rows], _KEPT)] for rows in (train, validation)
        )
    return float(best), np.abs(weights).max(axis=1)


def _ridge(values: Floats, outcome: Floats) -> tuple[Floats, Floats]:
    """Written out, since importing scikit-learn takes longer than all of the gate's fits."""
    centre, level = values.mean(axis=0), outcome.mean(axis=0)
    centred = values - centre
    products = centred.T @ centred + _PENALTY * np.eye(len(centre))
    weights = np.linalg.solve(products, centred.T @ (outcome - level))
    return weights, level - centre @ weights


def _statistics(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's median, and its mean and scale once its gaps are filled with that."""
    median = pd.DataFrame(values, copy=False).median().fillna(0).to_numpy()
    filled = _filled(values, median)
    return median, filled.mean(axis=0), np.where(np.ptp(filled, axis=0) > 0, filled.std(axis=0), 1)


def _filled(values: Floats, median: Floats) -> Floats:
    return np.where(np.isnan(values), median, values)


def _with_log1p(values: pd.DataFrame, columns: list[str]) -> Floats:
    numbers = values.to_numpy(dtype=float, copy=True)
    logged = values.columns.isin(columns)
    numbers[:, logged] = np.log1p(numbers[:, logged])
    return np.asarray(numbers)
