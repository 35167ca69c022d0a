"""A transfer model as an analyst gets it: with intervals, applicability, and what adapting it needs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.evaluation.applicability import Applicability
from streetshift.evaluation.intervals import conformal_radius, misses_of, prediction_sets
from streetshift.runtime.files import atomic
from streetshift.runtime.store import load_model, save_model
from streetshift.transfer.card import write_transfer_card
from streetshift.transfer.model import TransferModel

_KIND = "transfer trust"

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Deployed:
    model: TransferModel
    applicability: Applicability
    # Half an interval's width, or the largest miss that a prediction set admits.
    radius: float
    # The labelled source rows: `partition`, `city`, the task, and raw features and context.
    source: pd.DataFrame
    # Plain JSON: the task, the study's settings, scores by city, and any calibration.
    facts: dict[str, Any]
    # Fitted to local labels: (1 + features) x outputs, added to the model's outputs.
    correction: Floats | None = None

    @property
    def task(self) -> str:
        return str(self.facts["task"])

    def outputs(self, rows: pd.DataFrame) -> Floats:
        outputs: Floats = self.model.outputs(rows)
        if self.correction is None:
            return outputs
        return corrected(outputs, self.model.encoding.inputs(rows).features, self.correction)

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The task's column, its interval or `_set`, and `applicable`."""
        name, encoding, outputs = self.task, self.model.encoding, self.outputs(rows)
        columns: dict[str, Any]
        if encoding.classes:
            classes = np.array(encoding.classes)
            sets, which = np.unique(prediction_sets(outputs, self.radius), axis=0, return_inverse=True)
            written = np.array(["|".join(classes[members]) for members in sets])
            columns = {name: classes[outputs.argmax(axis=1)], f"{name}_set": written[which]}
        else:
            values = outputs[:, 0].astype(float)
            columns = {
                name: values,
                f"{name}_low": values - self.radius,
                f"{name}_high": values + self.radius,
            }
        # Imputation would make a row that lacks most features look perfectly ordinary.
        described = rows[encoding.features].notna().mean(axis=1) >= 0.5
        applicable = self.applicability.applies(encoding.inputs(rows).features) & described
        return pd.DataFrame(columns, index=rows.index).assign(applicable=applicable)

    def judge(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For labelled rows, what `trust_by_city` needs. A set's width is its number of classes."""
        outputs, labels = self.outputs(rows), self.model.encoding.labels(rows[self.task])
        if self.model.encoding.classes:
            sets = prediction_sets(outputs, self.radius)
            covered = sets[np.arange(len(rows)), labels] & (labels >= 0)
            facts = {"covered": covered, "width": sets.sum(axis=1), "error": outputs.argmax(axis=1) != labels}
        else:
            errors = misses_of(outputs, labels)
            covered = errors <= self.radius if np.isfinite(self.radius) else np.full(len(rows), np.nan)
            facts = {"covered": covered, "width": 2 * self.radius, "error": errors}
        applicable = self.applicability.applies(self.model.encoding.inputs(rows).features)
        return rows[["city"]].assign(**facts, applicable=applicable).astype({"error": float})

    def save(self, folder: Path) -> None:
        arrays = self.applicability.to_arrays() | {"radius": np.array([self.radius])}
        if self.correction is not None:
            arrays["correction"] = self.correction
        columns: dict[str, list[str] | None] = {}
        for index, (name, values) in enumerate(self.source.items()):
            codes, texts = (values.to_numpy(), None) if values.dtype.kind == "f" else pd.factorize(values)
            arrays[f"source/{index}"], columns[name] = codes, None if texts is None else list(texts)
        with atomic(folder) as draft:
            self.model.save(draft)
            save_model(draft / "trust", _KIND, {"facts": self.facts, "source": columns}, arrays)
            write_transfer_card(draft, self.model, self.facts, self.source)

    @classmethod
    def load(cls, folder: Path) -> Self:
        model = TransferModel.load(folder)
        if not (folder / "trust").is_dir():
            raise UserError(f"{folder} is a study's fit, without intervals. Use models/transfer/<task>/best.")
        description, arrays = load_model(folder / "trust", _KIND)
        source = {
            name: arrays[f"source/{index}"] if texts is None else np.array(texts)[arrays[f"source/{index}"]]
            for index, (name, texts) in enumerate(description["source"].items())
        }
        applicability, radius = Applicability.from_arrays(arrays), float(arrays["radius"][0])
        return cls(
            model, applicability, radius, pd.DataFrame(source), description["facts"], arrays.get("correction")
        )


def deploy(model: TransferModel, source: pd.DataFrame, facts: dict[str, Any]) -> Deployed:
    """Applicability from the training rows, and intervals from the source cities' held-out areas."""
    train, validation = (source[source["partition"] == name] for name in ("source_train", "source_val"))
    applicability = Applicability.fit(model.encoding.inputs(train).features, train["city"])
    misses = misses_of(model.outputs(validation), model.encoding.labels(validation[facts["task"]]))
    return Deployed(model, applicability, conformal_radius(misses), source, facts)


def corrected(outputs: Floats, features: Floats, correction: Floats) -> Floats:
    shifted: Floats = outputs + correction[0] + features @ correction[1:]
    if outputs.shape[1] == 1:
        return shifted
    chances = shifted.clip(1e-6)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))
