"""The models, and choosing their settings on source validation. Nothing here can see a target area."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import ParameterGrid

from streetshift.errors import UserError
from streetshift.evaluation.scores import regression_scores

Grid = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Model:
    estimator: Any
    # A deterministic model is fitted once: repeating it over seeds would not be replication.
    random: bool


MODELS = {
    "constant": Model(DummyRegressor, random=False),
    "ridge": Model(Ridge, random=False),
    "random_forest": Model(RandomForestRegressor, random=True),
}


@dataclass(frozen=True)
class Labelled:
    features: NDArray[np.float64]
    outcome: NDArray[np.float64]


@dataclass(frozen=True)
class Trial:
    parameters: dict[str, float]
    validation_rmse: float
    chosen: bool


def require_models(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in MODELS]:
        raise UserError(f"income.models: {unknown[0]} is not a model. Choose from {', '.join(MODELS)}.")


def seeds_of(name: str, seeds: Sequence[int]) -> Sequence[int | None]:
    return seeds if MODELS[name].random else [None]


def fit_model(
    name: str, grid: Grid, seed: int | None, train: Labelled, validation: Labelled
) -> tuple[Any, list[Trial]]:
    """The estimator with the lowest validation error (the earliest, in a tie), and every trial."""
    candidates = list(ParameterGrid(dict(grid)))
    seeded = {} if seed is None else {"random_state": seed}
    try:
        estimators = [
            MODELS[name].estimator().set_params(**parameters | seeded).fit(train.features, train.outcome)
            for parameters in candidates
        ]
    except ValueError as error:
        raise UserError(f"income.models.grids.{name}: {' '.join(str(error).split())}") from error
    errors = [
        regression_scores(validation.outcome, e.predict(validation.features))["rmse"] for e in estimators
    ]
    best = int(np.argmin(errors))
    return estimators[best], [Trial(candidates[i], error, i == best) for i, error in enumerate(errors)]
