"""A fitted transfer model, with all that it needs to score a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.runtime.methods import MethodCode, Trust
from streetshift.runtime.store import load_model, save_model
from streetshift.settings.columns import Range
from streetshift.tables.preprocessing import transform
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.methods.base import Inputs, Matrix, Weights, method_of


class ColumnEncoding(BaseModel, frozen=True):
    """How table columns become model inputs, and model outputs become labels."""

    features: list[str]
    context: list[str]
    preprocessing: dict[str, dict[str, float]]
    # Empty for regression.
    classes: list[str]

    def inputs(self, rows: pd.DataFrame) -> Inputs:
        if absent := [name for name in (*self.features, *self.context) if name not in rows]:
            raise UserError(f"The table has no column {absent[0]!r}, which the model needs.")
        return Inputs(
            *(transform(rows, names, self.preprocessing) for names in (self.features, self.context))
        )

    def labels(self, values: pd.Series) -> NDArray[Any]:
        """Numbers, or class indices in which -1 is a class that the model lacks."""
        return np.asarray(
            pd.Index(self.classes).get_indexer(values) if self.classes else values.astype("float32")
        )


@dataclass(frozen=True)
class TransferModel:
    code: MethodCode
    encoding: ColumnEncoding
    weights: Weights
    # The task, cities, seed, hashes and choices of the fit.
    about: dict[str, Any]
    # What a numeric outcome can be. Every method's values are clipped to it alike.
    range: Range = (None, None)

    @property
    def method(self) -> str:
        return self.code.name

    def outputs(self, rows: pd.DataFrame) -> Matrix:
        """Values or probabilities, for rows with the model's columns as they were before preprocessing."""
        outputs = method_of(self.code).predict(self.weights, self.encoding.inputs(rows))
        # An overflow stays infinite, so that a fit that diverged is not taken for one at the range's end.
        return np.where(np.isfinite(outputs), np.clip(outputs, *self.range), outputs)

    def predict(self, rows: pd.DataFrame) -> pd.Series:
        outputs = self.outputs(rows)
        if not self.encoding.classes:
            return pd.Series(outputs[:, 0], index=rows.index)
        return pd.Series(
            np.array(self.encoding.classes)[outputs.argmax(axis=1)], index=rows.index, dtype="str"
        )

    def save(self, folder: Path) -> None:
        description = {**self.code.described(), "about": self.about, "encoding": self.encoding.model_dump()}
        with atomic(folder) as draft:
            save_model(draft, "transfer", description | {"range": self.range}, self.weights)
            self.code.save(draft)

    @classmethod
    def load(cls, folder: Path, trust: Trust = False) -> Self:
        description, weights = load_model(folder, "transfer")
        low, high = description.get("range", (None, None))
        encoding = ColumnEncoding(**description["encoding"])
        return cls(
            REGISTRY.saved(folder, description, trust), encoding, weights, description["about"], (low, high)
        )
