"""Facts about what a model is shown: forbidden features, leaked statistics and give-away targets."""

from collections.abc import Collection, Mapping
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from streetshift.tables.roles import describes_the_record, eligible_features

Floats = np.typing.NDArray[np.float64]

_KEPT = 0.97
_REFITS = 3
_PENALTY = 1e-3
_FORMULA_ROWS = 3000
_DEGREE = 4
# A target with no more values than this is probed as classes.
_MOST_LEVELS = 20
# Distinct rows to score on, and rows outside the largest class. Fewer can all be right by luck.
_FEWEST_SCORED = 30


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


def formula_probe(rows: pd.DataFrame, features: list[str], target: str, label: str) -> pd.DataFrame:
    """The best held-out R2 of a formula in a few features, such as a ratio, or which of them is largest.

    A ridge picks the features, from their values, their logarithms and their ranks in turn.
    """
    rows = rows.dropna(subset=target)
    if numeric := rows[target].dtype.kind == "f" and rows[target].nunique() > _MOST_LEVELS:
        # Zeros, of which there may be many, have no logarithm and are easy to predict honestly.
        rows = rows[rows[target] != rows[target].mode()[0]]
    rows = rows.sample(min(len(rows), _FORMULA_ROWS), random_state=0)
    raw, truth = rows[features].astype(float), rows[target]
    outcome = (truth.to_frame() if numeric else pd.get_dummies(truth)).to_numpy(dtype=float)
    shifted = raw - raw.min().clip(upper=0)
    logarithms = np.log(shifted.clip(lower=shifted[shifted > 0].min().fillna(1) / 2, axis=1))
    found = []
    for form in (raw, logarithms, raw.rank()):
        median, mean, scale = _statistics(form.to_numpy())
        values = (_filled(form.to_numpy(), median) - mean) / scale
        # A penalty for each row, or features that nearly sum to a constant would weigh most.
        weights = _ridge(values, outcome, _PENALTY * len(values))[0]
        heaviest = np.argsort(-np.abs(weights).max(axis=1))
        for size in sorted(
            {min(size, len(features)) for size in ((1, 2, 3, 4) if numeric else (1, 2, 4, 8))}
        ):
            chosen = heaviest[:size]
            whole = raw.iloc[:, chosen].notna().all(axis=1).to_numpy()
            r2 = _formula(values[:, chosen][whole], outcome[whole], numeric)
            found.append((size, r2, ", ".join(raw.columns[chosen])))
    best = max(r2 for _, r2, _ in found)
    # The fewest features that do about as well, so that none is blamed for nothing.
    names = min((size, -r2, names) for size, r2, names in found if r2 >= best - 0.01)[2]
    return pd.DataFrame({"subject": [f"{label}{target} from a formula in {names}"], "r2": best})


def _formula(values: Floats, outcome: Floats, numeric: bool) -> float:
    """A third of the values are held out with all of their rows, so a district's cannot be memorised."""
    pair = np.unique(values[:, :2], axis=0, return_inverse=True)[1].ravel()
    # Two flags are too few values to hold any out, or to tell districts apart.
    if len(np.unique(pair)) <= 4 and values.shape[1] == 2:
        pair = np.arange(len(pair))
    scored = (np.unique(outcome[:, 0], return_inverse=True)[1] if numeric else pair) % 3 == 1
    if len(np.unique(pair[scored])) < _FEWEST_SCORED:
        return 0.0
    if not numeric:
        return _classify(values, outcome, scored)
    terms = combinations_with_replacement(np.column_stack([np.ones(len(values)), values]).T, _DEGREE)
    order = np.argsort(scored, kind="stable")
    polynomial = np.column_stack([np.prod(term, axis=0) for term in terms])
    return _probe(polynomial[order], outcome[order], int((~scored).sum()))[0]


def _classify(values: Floats, classes: Floats, scored: np.typing.NDArray[np.bool_]) -> float:
    """R2 of a logistic regression's probabilities, without the worst-fitted few rows of each class."""
    if scored.sum() - classes[scored].sum(axis=0).max() < _FEWEST_SCORED:
        return 0.0
    values = np.column_stack([np.ones(len(values)), values])
    inputs, truth, shape = values[~scored], classes[~scored], (values.shape[1], classes.shape[1])

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs = log_softmax(inputs @ weights.reshape(shape), axis=1)
        return -(truth * logs).sum(), (inputs.T @ (np.exp(logs) - truth)).ravel()

    fit = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 50})
    truth = classes[scored]
    errors = pd.Series(np.square(softmax(values[scored] @ fit.x.reshape(shape), axis=1) - truth).sum(axis=1))
    kept = errors.groupby(truth.argmax(axis=1)).rank(ascending=False, pct=True, method="first") > 1 - _KEPT
    return float(1 - errors[kept].mean() / truth[kept].var(axis=0).sum())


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


def _ridge(values: Floats, outcome: Floats, penalty: float = _PENALTY) -> tuple[Floats, Floats]:
    """Written out, since importing scikit-learn takes longer than all of the gate's fits."""
    centre, level = values.mean(axis=0), outcome.mean(axis=0)
    centred = values - centre
    products = centred.T @ centred + penalty * np.eye(len(centre))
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
