"""What a method is, and all that it can be shown. Nothing here has a place for target-test rows."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from enum import Enum, auto
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streetshift.errors import NotEstimable, UserError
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
    method = code.load()
    if not isinstance(method, Method):
        fault = "METHOD must be a streetshift.transfer.methods.base.Method"
    elif not isinstance(method.access, Access):
        fault = f"the access must be one of {', '.join(map(str, Access))}"
    elif not (isinstance(method.options, type) and issubclass(method.options, Section)):
        fault = "the options must be a subclass of streetshift.settings.base.Section"
    elif method.access is Access.LOCAL and "validation_share" not in method.options.model_fields:
        fault = "a method with Access.LOCAL needs the option validation_share"
    else:
        return method
    raise UserError(f"In the file of {code.name}, {fault}.")


def checked_fit(code: MethodCode, data: FitData, options: Section, run: Run) -> Fitted:
    """Fit a method, and refuse a result that could not be saved or would be misread."""
    method = method_of(code)
    # Fits share their rows, which one must not be able to change for the next.
    fitted = method.fit(deepcopy(data), options, run)
    if fault := _fault_of_fit(fitted):
        raise UserError(f"The method {code.name}: {fault}.")
    weights = {name: np.asarray(array) for name, array in fitted.weights.items()}
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise NotEstimable("diverged: some weights are not finite")
    # More rows than columns, so that a transposed result shows.
    rows = np.arange(data.classes + 2) % len(data.validation.labels)
    outputs = method.predict(weights, Inputs(data.validation.features[rows], data.validation.context[rows]))
    if fault := _fault_of_outputs(outputs, len(rows), data.classes):
        raise UserError(f"The method {code.name}: predict must return {fault}.")
    return Fitted(weights, {name: np.asarray(value).item() for name, value in fitted.choices.items()})


def _fault_of_fit(fitted: object) -> str:
    if not (isinstance(fitted, Fitted) and all(isinstance(part, dict) for part in vars(fitted).values())):
        return "fit must return Fitted(weights), where weights is a dict of NumPy arrays"
    for name, array in fitted.weights.items():
        is_numeric = isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf"
        if not (isinstance(name, str) and is_numeric):
            return f"weights must be NumPy arrays of numbers under text names, but {name!r} is {_kind(array)}"
    for name, value in fitted.choices.items():
        if not (isinstance(name, str) and isinstance(value, Real) and math.isfinite(value)):
            return f"choices must be finite numbers under text names, but {name!r} is {value!r}"
    return ""


def _fault_of_outputs(outputs: object, rows: int, classes: int) -> str:
    if not (isinstance(outputs, np.ndarray) and outputs.dtype.kind == "f"):
        return f"a NumPy array of floats, not {_kind(outputs)}"
    if outputs.shape != (shape := (rows, max(classes, 1))):
        columns = "a column for each class" if classes else "one column"
        return f"{columns}: the shape {shape} for {rows} rows, not {outputs.shape}"
    # What is not finite counts as divergence.
    finite = outputs[np.isfinite(outputs).all(axis=1)]
    if classes and ((finite < 0).any() or not np.allclose(finite.sum(axis=1), 1, atol=0.01)):
        return "probabilities, which are not negative and sum to 1 in each row"
    return ""


def _kind(value: object) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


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
