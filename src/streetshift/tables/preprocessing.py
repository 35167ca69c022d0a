"""log1p of counts, median imputation and scaling, held as plain JSON."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Column name to its `log1p`, `median`, `mean` and `scale`.
Preprocessing = Mapping[str, Mapping[str, float]]


def fit_preprocessing(rows: pd.DataFrame, counts: Collection[str]) -> Preprocessing:
    fitted = {}
    for name in rows.columns:
        values = rows[name].to_numpy(dtype=float)
        values = np.log1p(values) if name in counts else values
        known = ~np.isnan(values)
        median = float(np.median(values[known])) if known.any() else 0.0
        values = np.where(known, values, median)
        scale = float(values.std()) if np.ptp(values) > 0 else 1.0
        fitted[name] = {
            "log1p": name in counts,
            "median": median,
            "mean": float(values.mean()),
            "scale": scale,
        }
    return fitted


def transform(rows: pd.DataFrame, names: Sequence[str], fitted: Preprocessing) -> NDArray[np.float32]:
    logged, median, mean, scale = (
        np.array([fitted[name][key] for name in names], dtype=float)
        for key in ("log1p", "median", "mean", "scale")
    )
    values = rows[list(names)].to_numpy(dtype=float, copy=True)
    np.log1p(values, out=values, where=logged.astype(bool))
    return np.ascontiguousarray((np.where(np.isnan(values), median, values) - mean) / scale, dtype=np.float32)
