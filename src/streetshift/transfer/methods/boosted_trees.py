"""Gradient-boosted trees, with the depth and the number of rounds chosen on validation rows."""

from typing import Annotated

import numpy as np
import xgboost
from pydantic import Field, PositiveFloat, PositiveInt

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

_PATIENCE = 30
_FIXED = {"subsample": 0.7, "colsample_bynode": 0.3, "min_child_weight": 5, "max_bin": 64, "nthread": 1}


class TreeOptions(Section):
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    rounds: PositiveInt
    learning_rate: PositiveFloat


def fit_trees(data: FitData, options: TreeOptions, seed: int, *, median: bool = False) -> Fitted:
    """With `median`, a regression minimises absolute and not squared error."""
    train, validation = (
        xgboost.DMatrix(
            rows.features, rows.labels, weight=rows.city_equal_weights() * len(rows.labels), nthread=1
        )
        for rows in (data.train, data.validation)
    )
    if data.classes:
        objective = {"objective": "multi:softprob", "num_class": data.classes}
    else:
        objective = {"objective": "reg:absoluteerror" if median else "reg:squarederror"}
    fits = []
    for depth in options.depths:
        booster = xgboost.train(
            {**_FIXED, **objective, "max_depth": depth, "eta": options.learning_rate, "seed": seed},
            train,
            options.rounds,
            evals=[(validation, "validation")],
            early_stopping_rounds=_PATIENCE,
            verbose_eval=False,
        )
        rounds = booster.best_iteration + 1
        # XGBoost's own binary JSON, which it promises to keep loading.
        stored = np.frombuffer(booster[:rounds].save_raw("ubj"), dtype=np.uint8)
        fits.append(Fitted({"booster": stored}, {"depth": depth, "rounds": rounds}))
    return min(fits, key=lambda fit: validation_loss(predict(fit.weights, data.validation), data.validation))


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    booster = xgboost.Booster(model_file=bytearray(weights["booster"]))
    return np.asarray(booster.inplace_predict(inputs.features, strict_shape=True), dtype=np.float32)


def fit(data: FitData, options: TreeOptions, run: Run) -> Fitted:
    return fit_trees(data, options, run.seed)


METHOD = Method(Access.SOURCE, fit, predict, TreeOptions)
