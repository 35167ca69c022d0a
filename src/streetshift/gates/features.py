"""Facts about what a model is shown: forbidden features, leaked statistics and give-away targets."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streetshift.sources.names import normal_name


def forbidden_features(features: Collection[str], forbidden: Collection[str], label: str) -> pd.DataFrame:
    names = {normal_name(name) for name in forbidden}
    facts = [(f"{label}{feature}", normal_name(feature) in names) for feature in features]
    return pd.DataFrame(facts, columns=["subject", "forbidden"])


def preprocessing_errors(
    train: pd.DataFrame, stored: Mapping[str, Mapping[str, float]], label: str
) -> pd.DataFrame:
    """How far each column's stored median, mean and scale lie from those of the training rows alone."""
    values = _with_log1p(train[list(stored)], [name for name in stored if stored[name]["log1p"]])
    imputer, scaler = SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    scaler.fit(imputer.fit_transform(values))
    recomputed = np.column_stack([imputer.statistics_, scaler.mean_, scaler.scale_])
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
    outcome, split = truth.to_numpy(), len(train)
    facts = []
    for form, logged in (("raw", []), ("transformed", [name for name in features if name in counts])):
        values = _with_log1p(rows[features], logged).to_numpy()
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        probe = make_pipeline(imputer, StandardScaler(), Ridge(alpha=1e-3)).fit(
            values[:split], outcome[:split]
        )
        r2 = r2_score(outcome[split:], probe.predict(values[split:]), multioutput="variance_weighted")
        weights = np.abs(np.atleast_2d(probe[-1].coef_)).max(axis=0)
        heaviest = ", ".join(features[index] for index in np.argsort(-weights)[:3])
        facts.append((f"{label}{target} from {form} features, chiefly {heaviest}", float(r2)))
    return pd.DataFrame(facts, columns=["subject", "r2"])


def _with_log1p(values: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    numbers = values.to_numpy(dtype=float, copy=True)
    logged = values.columns.isin(columns)
    numbers[:, logged] = np.log1p(numbers[:, logged])
    return pd.DataFrame(numbers, columns=values.columns)
