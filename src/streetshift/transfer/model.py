"""A transfer model as an analyst gets it: with intervals, applicability, and what adapting it needs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.runtime.files import atomic
from streetshift.runtime.methods import Trust
from streetshift.tables.ranges import Scale, predicted_range
from streetshift.transfer.data.dataset import storable
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods.base import Access, method_of
from streetshift.trust.applicability import Applicability, BlankRows
from streetshift.trust.card import Card, literal, markdown_table
from streetshift.trust.folder import load_trust, save_trust
from streetshift.trust.intervals import (
    LEVEL,
    Floats,
    PredictionInterval,
    PredictionSet,
    Uncertainty,
    conformal_radius,
    misses_of,
    prediction_table,
)

_ADAPTED = """\
It was trained on the source cities below, and adapted to {city} with unlabelled rows from there. It is meant
for that city alone. Its intervals come from the source cities' validation areas."""
_REGIMES = {
    Access.SOURCE: """\
It was trained on the source cities below, and saw no other. Its intervals come from their validation
areas.""",
    Access.POOL: _ADAPTED,
    Access.POOL_AND_CONTEXT: _ADAPTED,
    Access.LOCAL: """\
It was trained on labels from {city} itself, and is meant for that city alone. Its intervals, and the limit of
`applicable`, come from the validation rows there. No buffer parts those from the training rows, so the
intervals may be too narrow in other parts of the city.""",
}
_USE = """\
Estimating this outcome for street images that were described by the same tool as the training data, and
comparing parts of a city. `streetshift predict` applies it, and `streetshift calibrate` adapts it and its
intervals to one city."""
_KEEPS = """\
No images or ids. The folder `trust` holds the features, context (which may include latitude), label and
city of every row under Data, and the features of any rows that calibrated it."""


@dataclass(frozen=True)
class DeployedTransfer:
    model: TransferModel
    applicability: Applicability
    # Half an interval's width, or the largest miss that a prediction set admits.
    radius: float
    # The labelled rows that the model learnt from, as `source_train` and `source_val`, be they a target's:
    # `partition`, `city`, the task, and raw features and context.
    source: pd.DataFrame
    # Plain JSON: the task, its range, the study's settings, scores by city, and any calibration.
    facts: dict[str, Any]
    # Fitted to local labels: (1 + features) x outputs, added to the model's outputs.
    correction: Floats | None = None

    @property
    def task(self) -> str:
        return str(self.facts["task"])

    @cached_property
    def range(self) -> Scale:
        """What the outcome can be. An open side is infinite, as both are for classes."""
        if self.model.encoding.classes:
            return -math.inf, math.inf
        low, high = self.facts.get("range", (None, None))
        return predicted_range(self.source[self.task], self.task, storable((low, high)))

    @property
    def outcome(self) -> Uncertainty:
        if classes := self.model.encoding.classes:
            return PredictionSet(self.task, self.radius, classes)
        return PredictionInterval(self.task, self.radius, self.range)

    def outputs(self, rows: pd.DataFrame) -> Floats:
        outputs: Floats = replace(self.model, range=self.range).outputs(rows)
        if self.correction is None:
            return outputs
        return corrected(outputs, self.model.encoding.inputs(rows).features, self.correction, self.range)

    def applies(self, rows: pd.DataFrame) -> NDArray[np.bool_]:
        """Whether each row describes a street, and one like those that the model was trained on."""
        encoding = self.model.encoding
        familiar = self.applicability.applies(encoding.inputs(rows).features)
        return familiar & ~self._blank_rows.among(rows[encoding.features].to_numpy(dtype=float))

    @cached_property
    def _blank_rows(self) -> BlankRows:
        train = self.source.loc[self.source["partition"] == "source_train", self.model.encoding.features]
        return BlankRows.fit(train.to_numpy(dtype=float))

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The task's column, its interval or `_set`, and `applicable`."""
        return prediction_table([self.outcome], self.outputs(rows), self.applies(rows)).set_axis(rows.index)

    def judge(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For labelled rows, what `trust_by_city` needs."""
        outputs, labels = self.outputs(rows).astype(float), self.model.encoding.labels(rows[self.task])
        return rows[["city"]].assign(**self.outcome.judge(outputs, labels), applicable=self.applies(rows))

    @property
    def card(self) -> Card:
        model, calibration = self.model, self.facts.get("calibration")
        regime = _REGIMES[method_of(model.code).access].format(
            city=literal(model.about.get("city") or "the city of its calibration")
        )
        if calibration:
            regime += " Where Calibration says otherwise, that holds."
        sides = self.source["partition"].map({"source_train": "training", "source_val": "validation"})
        counts = markdown_table(pd.crosstab(self.source["city"], sides).reset_index())
        return Card(
            title=f"Transfer model: {literal(self.task)}",
            synthetic=self.facts["synthetic"],
            method=model.code,
            outcomes=[self.outcome],
            scores=_scores(self),
            model=_purpose(self),
            data=f"{regime}\n\n{counts}",
            details={"Calibration": literal(calibration)} if calibration else {},
            use=_USE,
            limits=["An outcome derived from images shares the errors of the model that derived it."],
            keeps=_KEEPS,
        )

    def save(self, folder: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {"radius": np.array([self.radius])}
        if self.correction is not None:
            arrays["correction"] = self.correction
        columns: dict[str, list[str] | None] = {}
        for index, (name, values) in enumerate(self.source.items()):
            codes, texts = (values.to_numpy(), None) if values.dtype.kind == "f" else pd.factorize(values)
            arrays[f"source/{index}"], columns[name] = codes, None if texts is None else list(texts)
        model = replace(self.model, range=storable(self.range))
        description = {"facts": self.facts | {"range": model.range}, "source": columns}
        with atomic(folder) as draft:
            model.save(draft)
            save_trust(draft, self.card, self.applicability, description, arrays)

    @classmethod
    def load(cls, folder: Path, trust: Trust = False) -> Self:
        model = TransferModel.load(folder, trust)
        named = (
            f"--{key}={value}"
            for key in ("task", "city", "seed")
            if (value := model.about.get(key, "")) != ""
        )
        applicability, description, arrays = load_trust(folder, "transfer", [model.method, *named])
        source = {
            name: arrays[f"source/{index}"] if texts is None else np.array(texts)[arrays[f"source/{index}"]]
            for index, (name, texts) in enumerate(description["source"].items())
        }
        radius, facts = float(arrays["radius"][0]), description["facts"]
        return cls(model, applicability, radius, pd.DataFrame(source), facts, arrays.get("correction"))


def with_intervals(model: TransferModel, source: pd.DataFrame, facts: dict[str, Any]) -> DeployedTransfer:
    """Applicability is likeness to the training rows of `source`. Its validation rows set the intervals."""
    train, validation = (source[source["partition"] == name] for name in ("source_train", "source_val"))
    encoding = model.encoding
    # A local fit has no other city to show how far off a familiar row may be.
    held_out = encoding.inputs(validation).features if method_of(model.code).access is Access.LOCAL else None
    applicability = Applicability.fit(encoding.inputs(train).features, train["city"], held_out)
    deployed = DeployedTransfer(model, applicability, math.nan, source, facts)
    misses = misses_of(deployed.outputs(validation), encoding.labels(validation[deployed.task]))
    return replace(deployed, radius=conformal_radius(misses))


def corrected(outputs: Floats, features: Floats, correction: Floats, ends: Scale) -> Floats:
    shifted: Floats = outputs + correction[0] + features @ correction[1:]
    if outputs.shape[1] == 1:
        return shifted.clip(*ends)
    chances = shifted.clip(1e-6)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _scores(deployed: DeployedTransfer) -> str:
    if not (scores := deployed.facts["scores"]):
        return "It has no score: no test row has a label."
    when = ", before calibration" if "calibration" in deployed.facts else ""
    error = "the share of wrong classes" if deployed.model.encoding.classes else "the mean absolute error"
    return (
        f"On the test area of each target city that it was fitted for{when}. Those rows informed neither the "
        f"model nor its intervals. `error` is {error}. `coverage` is of the {LEVEL:.0%} intervals or sets."
        f"\n\n{markdown_table(pd.DataFrame(scores))}"
    )


def _purpose(deployed: DeployedTransfer) -> str:
    encoding = deployed.model.encoding
    sides = zip(("at least", "at most"), deployed.range, strict=True)
    limits = " and ".join(f"{side} {end:g}" for side, end in sides if math.isfinite(end))
    number = f"a number of {limits}" if limits else "a number"
    outcome = f"one of {literal(', '.join(encoding.classes))}" if encoding.classes else number
    features = literal(", ".join(encoding.features))
    text = f"It predicts {outcome} from {len(encoding.features)} features: {features}."
    if encoding.context:
        text += f" A table also needs these columns of context: {literal(', '.join(encoding.context))}."
    return text
