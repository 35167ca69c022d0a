"""A transfer model as an analyst gets it: with intervals, applicability, and what adapting it needs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.errors import UserError
from streetshift.runtime.files import atomic
from streetshift.runtime.methods import Trust
from streetshift.runtime.store import load_model, save_model
from streetshift.tables.ranges import Scale, predicted_range
from streetshift.transfer.data.dataset import storable
from streetshift.transfer.fitted import TransferModel
from streetshift.trust.applicability import Applicability, BlankRows
from streetshift.trust.card import literal, markdown_table, write_card
from streetshift.trust.intervals import conformal_radius, misses_of, prediction_sets

_USE = """\
Estimating this outcome for street images that were described by the same tool as the training data, and
comparing parts of a city. `streetshift predict` applies it, and `streetshift calibrate` adapts it to one
city. It is not for decisions about one address or one person."""

_LIMITS = """\
- Nothing guarantees the 90% intervals in a city that they were not calibrated in. Local labels
  recalibrate them.
- `applicable` sees unfamiliar features. It cannot see that the same features mean something else
  elsewhere.
- An outcome derived from images shares the errors of the model that derived it.
- Where the outcome is a perception, it is the raters' impression of a photo. Perceived safety is not
  crime."""

_KEEPS = """\
No images or ids. The folder `trust` holds the features, context (which may include latitude), label and
city of every source row above, and the features of any local labelled rows."""


def write_transfer_card(
    folder: Path, model: TransferModel, facts: dict[str, Any], source: pd.DataFrame
) -> None:
    encoding = model.encoding
    outcome = f"one of {literal(', '.join(encoding.classes))}" if encoding.classes else _a_number(model)
    rows = pd.crosstab(source["city"], source["partition"]).reset_index()
    sections = {
        "Model": f"Method: {literal(model.method)}. It predicts {outcome} from {len(encoding.features)} "
        f"features: {literal(', '.join(encoding.features))}.",
        "Data": f"Labelled rows of the source cities:\n\n{markdown_table(rows)}",
    }
    if "calibration" in facts:
        sections["Calibration"] = literal(facts["calibration"])
    heading = "Scores in unseen cities" + (", before calibration" if "calibration" in facts else "")
    error = "the share of wrong classes" if encoding.classes else "the mean absolute error"
    sections |= {
        heading: f"`error` is {error}. `coverage` is of the 90% intervals or sets.\n\n"
        + markdown_table(pd.DataFrame(facts["scores"])),
        "Intended use": _USE,
        "Limits": _LIMITS,
        "What it keeps": _KEEPS,
    }
    write_card(folder, f"Transfer model: {literal(facts['task'])}", sections, synthetic=facts["synthetic"])


def _a_number(model: TransferModel) -> str:
    sides = zip(("at least", "at most"), model.range, strict=True)
    limits = " and ".join(f"{side} {end:g}" for side, end in sides if end is not None)
    return f"a number of {limits}" if limits else "a number"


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
        name, encoding, outputs = self.task, self.model.encoding, self.outputs(rows)
        columns: dict[str, Any]
        if encoding.classes:
            classes = np.array(encoding.classes)
            sets, which = np.unique(prediction_sets(outputs, self.radius), axis=0, return_inverse=True)
            written = np.array(["|".join(classes[members]) for members in sets])
            columns = {name: classes[outputs.argmax(axis=1)], f"{name}_set": written[which]}
        else:
            values = outputs[:, 0].astype(float)
            low, high = self._interval(values)
            # Single precision can round a value at the range's end to just beyond it.
            columns = {name: values.clip(*self.range), f"{name}_low": low, f"{name}_high": high}
        return pd.DataFrame(columns, index=rows.index).assign(applicable=self.applies(rows))

    def _interval(self, values: Floats) -> tuple[Floats, Floats]:
        return (values - self.radius).clip(*self.range), (values + self.radius).clip(*self.range)

    def judge(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For labelled rows, what `trust_by_city` needs. A set's width is its number of classes."""
        outputs, labels = self.outputs(rows), self.model.encoding.labels(rows[self.task])
        if self.model.encoding.classes:
            sets = prediction_sets(outputs, self.radius)
            covered = sets[np.arange(len(rows)), labels] & (labels >= 0)
            facts = {"covered": covered, "width": sets.sum(axis=1), "error": outputs.argmax(axis=1) != labels}
        else:
            errors = misses_of(outputs, labels)
            low, high = self._interval(outputs[:, 0].astype(float))
            inside = (errors <= self.radius) & rows[self.task].between(*self.range).to_numpy()
            covered = inside if np.isfinite(self.radius) else np.full(len(rows), np.nan)
            facts = {"covered": covered, "width": high - low, "error": errors}
        return rows[["city"]].assign(**facts, applicable=self.applies(rows)).astype({"error": float})

    def save(self, folder: Path) -> None:
        arrays = self.applicability.to_arrays() | {"radius": np.array([self.radius])}
        if self.correction is not None:
            arrays["correction"] = self.correction
        columns: dict[str, list[str] | None] = {}
        for index, (name, values) in enumerate(self.source.items()):
            codes, texts = (values.to_numpy(), None) if values.dtype.kind == "f" else pd.factorize(values)
            arrays[f"source/{index}"], columns[name] = codes, None if texts is None else list(texts)
        model = replace(self.model, range=storable(self.range))
        facts = self.facts | {"range": model.range}
        with atomic(folder) as draft:
            model.save(draft)
            save_model(draft / "trust", _KIND, {"facts": facts, "source": columns}, arrays)
            write_transfer_card(draft, model, facts, self.source)

    @classmethod
    def load(cls, folder: Path, trust: Trust = False) -> Self:
        model = TransferModel.load(folder, trust)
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
    deployed = Deployed(model, applicability, math.nan, source, facts)
    misses = misses_of(deployed.outputs(validation), model.encoding.labels(validation[deployed.task]))
    return replace(deployed, radius=conformal_radius(misses))


def corrected(outputs: Floats, features: Floats, correction: Floats, ends: Scale) -> Floats:
    shifted: Floats = outputs + correction[0] + features @ correction[1:]
    if outputs.shape[1] == 1:
        return shifted.clip(*ends)
    chances = shifted.clip(1e-6)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))
