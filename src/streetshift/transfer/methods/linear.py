"""Ridge or logistic regression, with the penalty chosen on validation rows."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from streetshift.settings.base import Section
from streetshift.transfer.methods.base import (
    Access,
    FitData,
    Fitted,
    Inputs,
    Matrix,
    Method,
    Run,
    Weights,
    validation_loss,
)


class LinearOptions(Section):
    penalties: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


def fit_linear(data: FitData, options: LinearOptions) -> Fitted:
    fits = [Fitted(_solve(data, penalty), {"penalty": penalty}) for penalty in options.penalties]
    return min(fits, key=lambda fit: validation_loss(predict(fit.weights, data.validation), data.validation))


def _solve(data: FitData, penalty: float) -> Weights:
    train = data.train
    weights = train.city_equal_weights() * len(train.labels)
    learner = LogisticRegression(C=1 / penalty, max_iter=1000) if data.classes else Ridge(penalty)
    learner.fit(train.features.astype(float), train.labels, weights)
    slopes, intercepts = np.atleast_2d(learner.coef_), np.atleast_1d(learner.intercept_)
    if data.classes == 2:
        # scikit-learn keeps only the second class's logit.
        slopes, intercepts = np.pad(slopes, ((1, 0), (0, 0))), np.pad(intercepts, (1, 0))
    return {"slopes": slopes, "intercepts": intercepts}


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    outputs = inputs.features @ weights["slopes"].T + weights["intercepts"]
    return np.asarray(outputs if outputs.shape[1] == 1 else softmax(outputs, axis=1), dtype=np.float32)


def fit(data: FitData, options: LinearOptions, run: Run) -> Fitted:
    return fit_linear(data, options)


METHOD = Method(Access.SOURCE, fit, predict, LinearOptions, seeded=False)
