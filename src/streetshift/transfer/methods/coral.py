"""CORAL (Sun, Feng and Saenko, 2016): give the source the target's covariance, then fit a linear model.

Means stay as they are: a greener city's features differ in their means because its outcome does.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from streetshift.transfer.methods.base import Access, FitData, Fitted, Matrix, Method, Run
from streetshift.transfer.methods.linear import LinearOptions, fit_linear, predict


class Options(LinearOptions):
    # Added to the diagonal of both covariances; a small pool's is otherwise singular.
    ridge: PositiveFloat


def _covariance_power(features: Matrix, ridge: float, power: float) -> NDArray[np.float64]:
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(features, rowvar=False, ddof=0)))
    return np.asarray((vectors * (np.maximum(values, 0) + ridge) ** power) @ vectors.T)


def recolouring(source: Matrix, target: Matrix, ridge: float) -> NDArray[np.float64]:
    """The matrix that whitens centred source rows and then colours them like the target."""
    return _covariance_power(source, ridge, -0.5) @ _covariance_power(target, ridge, 0.5)


def fit(data: FitData, options: Options, run: Run) -> Fitted:
    assert data.target is not None
    centre = data.train.features.mean(axis=0)
    matrix = recolouring(data.train.features, data.target.features, options.ridge)
    train, validation = (
        replace(rows, features=((rows.features - centre) @ matrix + centre).astype(np.float32))
        for rows in (data.train, data.validation)
    )
    return fit_linear(replace(data, train=train, validation=validation), options)


METHOD = Method(Access.POOL, fit, predict, Options, seeded=False)
