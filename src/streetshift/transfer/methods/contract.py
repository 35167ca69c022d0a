"""What every transfer method must do, tried on generated rows. A user is shown each rule's docstring."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from streetshift.runtime.hashing import digest
from streetshift.runtime.methods import require, try_rules
from streetshift.settings.base import Section
from streetshift.settings.transfer import TransferSettings
from streetshift.tables.preprocessing import fit_preprocessing
from streetshift.transfer.data.benchmark import Benchmark
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.methods.base import FitData, Inputs, Matrix, Method, Run, Weights, method_of

_FEATURES, _CONTEXT = ["a", "b", "c", "d"], ["context"]
_PARTITIONS = {"A": "source_train", "B": "source_train", "C": "source_val", "D": "target_adapt"}
_ROWS_A_CITY, _UPDATES = 120, 20


def check_method(name: str, settings: TransferSettings) -> dict[str, str | None]:
    """Each rule, with what broke it, or None."""
    method = method_of(REGISTRY.find(name))
    options = method.options.parse(settings.options.get(name, {}), f"transfer.options.{name}")
    rules = (_values, _probabilities, _repeatable, _saved, _row_by_row, _leaves_its_inputs)
    return try_rules(rules, _Trial(method, options, settings))


@dataclass(frozen=True)
class _Trial:
    method: Method
    options: Section
    settings: TransferSettings

    def data(self, classes: int = 0, draw: int = 0) -> FitData:
        """Handed out by the study's own access rules."""
        cities = np.repeat(list(_PARTITIONS), _ROWS_A_CITY)
        values = np.random.default_rng(draw).normal(size=(len(cities), len(_FEATURES) + 1))
        rows = pd.DataFrame(values + (cities == "D")[:, None], columns=[*_FEATURES, *_CONTEXT])
        outcome = rows["a"] - rows["b"] + draw
        rows = rows.assign(
            city=cities,
            partition=pd.Series(cities).map(_PARTITIONS),
            image_id=rows.index.astype("str"),
            sequence_id=None,
            task=pd.qcut(outcome, classes, labels=False).astype("str") if classes else outcome,
        )
        preprocessing = fit_preprocessing(
            rows.loc[rows["partition"] == "source_train", _FEATURES + _CONTEXT], ()
        )
        benchmark = Benchmark(rows, "task", _FEATURES, _CONTEXT, preprocessing)
        return benchmark.grant(self.method.access, "D", 0, getattr(self.options, "validation_share", None))[1]

    def fit(self, data: FitData, seed: int = 0) -> Weights:
        schedule = self.settings.training.model_copy(update={"updates": _UPDATES})
        run = Run(seed, self.settings.network, schedule, "cpu", "float32")
        return self.method.fit(data, self.options, run).weights

    def predict(self, weights: Weights, rows: Inputs, chosen: slice = slice(None)) -> Matrix:
        return self.method.predict(weights, Inputs(rows.features[chosen], rows.context[chosen]))


def _values(trial: _Trial) -> None:
    """For a regression, it predicts one column of finite values."""
    data = trial.data()
    outputs = trial.predict(trial.fit(data), data.validation)
    require(outputs.shape == (len(data.validation.labels), 1), f"the shape is {outputs.shape}")
    require(np.isfinite(outputs).all(), "some values are not finite")


def _probabilities(trial: _Trial) -> None:
    """For a classification, it predicts a column of probabilities for each class."""
    for classes in (2, 3):
        data = trial.data(classes)
        outputs = trial.predict(trial.fit(data), data.validation)
        expected = len(data.validation.labels), classes
        require(outputs.shape == expected, f"the shape is {outputs.shape}, and not {expected}")
        require(
            (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-4), "they do not sum to 1"
        )


def _repeatable(trial: _Trial) -> None:
    """The same rows and seed give the same weights, and so does any seed if `seeded` is False."""
    first, again = (trial.fit(trial.data(), seed) for seed in (0, 0 if trial.method.seeded else 1))
    require(digest(first) == digest(again), "two fits differ")


def _saved(trial: _Trial) -> None:
    """Its weights are arrays that can be saved, and it predicts from them alone."""
    data = trial.data()
    weights = trial.fit(data)
    before = trial.predict(weights, data.validation)
    saved = save({name: np.asarray(array, order="C") for name, array in weights.items()})
    trial.fit(trial.data(draw=1))
    after = trial.predict(load(saved), data.validation)
    require(np.allclose(before, after, atol=1e-6), "saved weights predict otherwise after another fit")


def _row_by_row(trial: _Trial) -> None:
    """A row's prediction does not depend on the other rows, so that it cannot adapt to the test rows."""
    data = trial.data()
    weights = trial.fit(data)
    together, alone = (trial.predict(weights, data.validation, rows) for rows in (slice(None), slice(1)))
    require(np.allclose(together[:1], alone, atol=1e-4), "a row is predicted otherwise by itself")


def _leaves_its_inputs(trial: _Trial) -> None:
    """It leaves the rows that it is given unchanged."""

    def content(data: FitData) -> str:
        return digest([rows and vars(rows) for rows in (data.train, data.validation, data.target)])

    given = deepcopy(original := trial.data())
    trial.predict(trial.fit(given), given.validation)
    require(content(given) == content(original), "they were changed in place")
