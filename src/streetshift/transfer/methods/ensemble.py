"""A blend of a linear model, boosted trees and the network, tuned on source validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from streetshift.transfer.methods import boosted_trees, linear, network
from streetshift.transfer.methods.base import (
    Access,
    FitData,
    Fitted,
    Inputs,
    Labelled,
    Matrix,
    Method,
    Run,
    Weights,
    validation_loss,
    validation_macro_f1,
)
from streetshift.transfer.methods.training import fit_network

Rows = TypeVar("Rows", bound=Inputs)

_PREDICTORS: dict[str, Callable[[Weights, Inputs], Matrix]] = {
    "linear": linear.predict,
    "trees": boosted_trees.predict,
    "median_trees": boosted_trees.predict,
    "network": network.predict,
}
_EXTRA_VOTES = 8
_NO_BOUND = np.finfo(np.float32).max
_PRIOR_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)


class Options(linear.LinearOptions, boosted_trees.TreeOptions):
    pass


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    bounds = _training_range(data.train.features)
    data = replace(data, validation=_within(bounds, data.validation))
    members = {
        "linear": linear.fit_linear(data, options).weights,
        "trees": boosted_trees.fit_trees(data, options, run.seed).weights,
        "network": fit_network(data, run).weights,
    }
    if not data.classes:
        members["median_trees"] = boosted_trees.fit_trees(data, options, run.seed, median=True).weights
    outputs = np.stack([_PREDICTORS[name](member, data.validation) for name, member in members.items()])
    shares = dict(zip(members, blend_shares(outputs, data.validation).tolist(), strict=True))
    weights = {f"{name}/{key}": array for name, member in members.items() for key, array in member.items()}
    weights |= {f"{name}/share": np.array([share], np.float32) for name, share in shares.items()}
    weights["bounds"] = bounds
    choices = {f"{name}_share": share for name, share in shares.items()}
    if data.classes:
        # Macro-F1 counts a rare class as much as a common one, so the likeliest class is not the best call.
        prior = np.bincount(data.train.labels, data.train.city_equal_weights()).astype(np.float32)
        blended = predict(weights, data.validation)
        power = max(_PRIOR_POWERS, key=lambda p: validation_macro_f1(blended * prior**-p, data.validation))
        weights["class_gain"], choices["prior_power"] = prior**-power, power
    return Fitted(weights, choices)


def _training_range(features: Matrix) -> Matrix:
    """A rare share can lie thousands of deviations out, where the linear model and the network run wild.

    A constant feature has no scale to blow up, and is left alone.
    """
    varies = np.ptp(features, axis=0) > 0
    return np.where(varies, [features.min(axis=0), features.max(axis=0)], [[-_NO_BOUND], [_NO_BOUND]]).astype(
        np.float32
    )


def _within(bounds: Matrix, rows: Rows) -> Rows:
    return replace(rows, features=rows.features.clip(bounds[0], bounds[1]))


def blend_shares(outputs: NDArray[np.float32], validation: Labelled) -> NDArray[np.float64]:
    """Every member has one vote, and each further vote goes where it helps most.

    Few, whole votes keep the blend near a plain average, which a small validation set cannot overfit.
    """
    votes = np.ones(len(outputs))
    for _ in range(_EXTRA_VOTES):
        trials = [votes, *(votes + np.eye(len(votes)))]
        votes = min(trials, key=lambda v: validation_loss(np.tensordot(v / v.sum(), outputs, 1), validation))
    return np.asarray(votes / votes.sum())


def predict(weights: Weights, inputs: Inputs) -> Matrix:
    inputs, parts = _within(weights["bounds"], inputs), []
    for name, predictor in _PREDICTORS.items():
        own = {
            key.removeprefix(f"{name}/"): array
            for key, array in weights.items()
            if key.startswith(f"{name}/")
        }
        if own:
            parts.append(own.pop("share") * predictor(own, inputs))
    outputs: Matrix = np.sum(parts, axis=0)
    if "class_gain" in weights:
        outputs = outputs * weights["class_gain"]
        outputs /= outputs.sum(axis=1, keepdims=True)
    return outputs


METHOD = Method(Access.SOURCE, fit, predict, Options)
