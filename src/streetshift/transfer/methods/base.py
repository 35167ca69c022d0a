"""What a method is, and all that it can be shown. Nothing here has a place for target-test rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.evaluation.scores import classification_scores, confusion_counts
from streetshift.runtime.methods import MethodCode
from streetshift.settings.base import Section
from streetshift.settings.compute import Precision
from streetshift.settings.transfer import Architecture, Schedule

Matrix = NDArray[np.float32]
Weights = dict[str, NDArray[Any]]


class Access(Enum):
    """The information-access regimes of protocol section 3."""

    SOURCE = auto()
    POOL = auto()
    POOL_AND_CONTEXT = auto()
    LOCAL = auto()


@dataclass(frozen=True)
class Inputs:
    features: Matrix
    # Has no columns unless the method's access includes context.
    context: Matrix


@dataclass(frozen=True)
class Labelled(Inputs):
    # Values, or class indices. Never missing.
    labels: NDArray[Any]
    # 0, 1, ... with no gaps.
    cities: NDArray[np.int64]

    def city_equal_weights(self) -> NDArray[np.float64]:
        """Row weights that sum to one and give each city the same total."""
        sizes = np.bincount(self.cities)
        return 1 / (len(sizes) * sizes[self.cities])


@dataclass(frozen=True)
class FitData:
    # 0 for regression.
    classes: int
    train: Labelled
    validation: Labelled
    target: Inputs | None = None
    parent: Weights | None = None


@dataclass(frozen=True)
class Run:
    seed: int
    network: Architecture
    schedule: Schedule
    device: str
    precision: Precision


@dataclass(frozen=True)
class Fitted:
    weights: Weights
    # What the fit chose on validation data.
    choices: dict[str, float] = field(default_factory=dict)


class NoOptions(Section):
    pass


@dataclass(frozen=True)
class Method:
    access: Access
    fit: Callable[[FitData, Any, Run], Fitted]
    # One column of values, or one column of probabilities a class.
    predict: Callable[[Weights, Inputs], Matrix]
    options: type[Section] = NoOptions
    # A method without randomness is fitted once: repeats would not be replications.
    seeded: bool = True


def method_of(code: MethodCode) -> Method:
    if not isinstance(method := code.load(), Method):
        raise UserError(
            f"In the file of {code.name}, METHOD must be a streetshift.transfer.methods.base.Method."
        )
    return method


def validation_loss(outputs: Matrix, rows: Labelled) -> float:
    """Absolute error, or log loss."""
    if outputs.shape[1] == 1:
        losses = np.abs(outputs[:, 0] - rows.labels)
    else:
        losses = -np.log(np.maximum(outputs[np.arange(len(outputs)), rows.labels], 1e-7))
    return float(losses @ rows.city_equal_weights())


def validation_macro_f1(outputs: Matrix, rows: Labelled) -> float:
    predicted = outputs.argmax(axis=1)
    cities = (rows.cities == city for city in np.unique(rows.cities))
    confusions = (confusion_counts(rows.labels[own], predicted[own], outputs.shape[1]) for own in cities)
    return float(np.mean([classification_scores(confusion)["macro_f1"] for confusion in confusions]))
