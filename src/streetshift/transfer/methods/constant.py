"""The source-training mean, or the majority class, whatever the features."""

import numpy as np

from streetshift.transfer.methods.base import (
    Access,
    FitData,
    Fitted,
    Inputs,
    Matrix,
    Method,
    NoOptions,
    Run,
    Weights,
)


def fit(data: FitData, options: NoOptions, run: Run) -> Fitted:
    labels = data.train.labels
    outputs = np.bincount(labels) / len(labels) if data.classes else [labels.mean(dtype=float)]
    return Fitted({"outputs": np.asarray(outputs, dtype=np.float32)})


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    return np.tile(weights["outputs"], (len(inputs.features), 1))


METHOD = Method(Access.SOURCE, fit, predict, seeded=False)
