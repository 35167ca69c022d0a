"""A lifelong model as an analyst gets it: with intervals, applicability and a card.

The first two come from a small sample of each city's validation photos. It is saved beside the learner and is
never part of one, so no training can read it.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from streetshift.errors import UserError
from streetshift.evaluation.scores import chance_margin
from streetshift.lifelong.checkpoint import grouped, load_learner, photo_tensors, save_learner, saved_photos
from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.ledger import Ledger
from streetshift.lifelong.methods.base import Learner
from streetshift.lifelong.methods.probe import Probe
from streetshift.lifelong.results.exam import CityScore, Exam
from streetshift.lifelong.stream import predict
from streetshift.runtime.files import atomic
from streetshift.runtime.methods import Trust
from streetshift.settings.compute import Compute
from streetshift.trust.applicability import Applicability
from streetshift.trust.card import Card, bullets, literal, markdown_table
from streetshift.trust.folder import load_trust, save_trust
from streetshift.trust.intervals import PredictionInterval, conformal_radius, prediction_table
from streetshift.vision.backbones.locate import locate
from streetshift.vision.tokens import Photo, describe

SAMPLE_A_CITY = 50

_KINDS = {
    "unseen": "In a city that the method had not learnt",
    "test": "On the test photos of the cities that it has learnt",
}
_UNMEASURED = {
    "unseen": "It has no score in a city that it had not learnt, so nothing is known of how it does in one.",
    "test": "It has no score on test photos. The validation scores below flatter it.",
}

_MEASURES = """\
A Spearman correlation of 1 ranks photos as people do, and 0 is chance. The error is the mean absolute
error, on the labels' scale. Both are averaged over dimensions, and cities count equally."""

_VALIDATION = """\
These photos also chose the model, so they flatter it, and 50 of them leave an uncertainty of over 0.1."""

_ALIKE = """\
Pearson correlation between two dimensions within cities, on the validation photos below. Where the model's
is far stronger than people's, its two scores are close to being one, and their difference means little."""

_USE = """\
Estimating how street photos would be rated by people like those who rated the training photos, and
comparing parts of a city. `streetshift score` applies it, and `streetshift absorb` teaches it more
photos."""

_LIMITS = (
    "Weather, light and camera move the scores.",
    "`applicable` is also false for a dark, blown-out or blank photo.",
)

_REFERENCE = """\
**It is a reference, and no lifelong learner: it keeps the features of all its training photos**, and trains
on them afresh for each new city."""

_KEEPS = """\
No image files, and no photo's exact position. It holds the backbone's features, labels and file hashes of
{buffered} photos for rehearsal, and of the {sample} validation photos above, which training cannot read. A
likeness of a photo can be reconstructed from such features. A ridge learner also keeps statistics of each
city's training features, which for a small city reveal nearly as much."""

_LEDGER = """\
So that `absorb` knows them again, the folder `ledger` holds hashes and a grey thumbnail, 32 pixels square, of
{photos:,} photos, the bounding box of each held-out area, and which cells of a 100-metre grid hold photos.
Scoring works without that folder."""


@dataclass(frozen=True)
class DeployedLifelong:
    learner: Learner[Any]
    sample: Examples
    # `dimensions`, `bounds`, `synthetic`, `seed`; `photos` and `rated` say how its data was prepared.
    facts: dict[str, Any]
    applicability: Applicability
    # Half an interval's width for each dimension, on the scale 0 to 1.
    radii: NDArray[np.float64]
    # The learner's scores for the sample.
    sample_scores: NDArray[np.float32]
    results: tuple[CityScore, ...] = ()
    # Read on demand: it grows with the training photos, and scoring has no use for it.
    _ledger: Ledger | Path = field(default_factory=Ledger)

    @classmethod
    def of(cls, learner: Learner[Any], sample: Examples, facts: dict[str, Any], compute: Compute) -> Self:
        scores = predict(learner, sample.photos, compute)
        radii = np.array([conformal_radius(misses) for misses in np.abs(scores - sample.labels.numpy()).T])
        applicability = applicability_of(learner, sample.photos)
        return cls(learner, sample, facts, applicability, radii, scores)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.load(self._ledger) if isinstance(self._ledger, Path) else self._ledger

    @property
    def outcomes(self) -> list[PredictionInterval]:
        return [
            PredictionInterval(name, radius, ends=(0, 1), scale=self.facts["bounds"][name])
            for name, radius in zip(self.facts["dimensions"], self.radii.tolist(), strict=True)
        ]

    @property
    def dated_results(self) -> tuple[CityScore, ...]:
        """Its results, as a model that is made from it inherits them."""
        return tuple(result._replace(current=False) for result in self.results)

    def with_records(self, results: tuple[CityScore, ...], ledger: Ledger) -> Self:
        return replace(self, results=results, _ledger=ledger)

    def exam(self, examples: Examples) -> Exam:
        return Exam.of([photo.city for photo in examples.photos], examples.labels.numpy(), self.facts)

    def score(self, photos: Sequence[Photo], compute: Compute, legible: ArrayLike) -> pd.DataFrame:
        """Each dimension and its interval, on the scale of the labels, and `applicable`.

        `legible` is `vision.photos.is_legible` of each photo's frame.
        """
        scores = predict(self.learner, photos, compute)
        return prediction_table(self.outcomes, scores, self.applies(photos, legible))

    def applies(self, photos: Sequence[Photo], legible: ArrayLike) -> NDArray[np.bool_]:
        """The one rule for `applicable`."""
        familiar = self.applicability.applies(describe(photos, self.learner.recipe.backbone.name))
        return np.asarray(familiar & np.asarray(legible, dtype=bool))

    def without_city(self, city: str, compute: Compute) -> Self:
        """A ridge model as if it had never seen `city`, with that city's sample gone too."""
        if not isinstance(self.learner, Probe):
            raise UserError(f"{self.learner.recipe.method} cannot forget a city exactly. Train it again.")
        learner = copy.deepcopy(self.learner)
        learner.remove_city(city)
        sample = self.sample[[row for row, photo in enumerate(self.sample.photos) if photo.city != city]]
        results = tuple(result for result in self.dated_results if result.city != city)
        return self.of(learner, sample, self.facts, compute).with_records(results, self.ledger.without(city))

    @cached_property
    def by_city(self) -> pd.DataFrame:
        table = self.exam(self.sample).by_city(self.sample_scores)
        return table.set_index("city").reindex(self.learner.cities).reset_index()

    @property
    def card(self) -> Card:
        learner, facts = self.learner, self.facts
        backbone = literal(name) if locate(name := learner.recipe.backbone.name).on_hub else "in this folder"
        scales = ", ".join(
            f"{literal(name)} ({low:g} to {high:g})" for name, (low, high) in facts["bounds"].items()
        )
        details = {}
        if len(facts["dimensions"]) > 1:
            details["How alike its dimensions are"] = f"{_ALIKE}\n\n{markdown_table(_correlations(self))}"
        details["Validation scores by city"] = f"{_VALIDATION}\n\n{markdown_table(self.by_city)}"
        keeps = _KEEPS.format(
            buffered=len(learner.rehearsal) + len(learner.validation), sample=len(self.sample)
        )
        if recorded := len(self.ledger.photos):
            keeps += "\n\n" + _LEDGER.format(photos=recorded)
        return Card(
            title="Street perception model",
            synthetic=facts["synthetic"],
            method=learner.recipe.code,
            outcomes=self.outcomes,
            scores=_verdicts(self.results),
            model=f"Its backbone is {backbone}." + (f"\n\n{_REFERENCE}" if learner.is_reference else ""),
            data=f"Cities, in the order learnt: {literal(', '.join(learner.cities))}. Dimensions: {scales}.",
            details=details,
            use=_USE,
            limits=_LIMITS,
            keeps=keeps,
        )

    def save(self, folder: Path) -> None:
        arrays = {name: tensor.numpy() for name, tensor in photo_tensors(self.sample.photos).items()}
        arrays |= {"labels": self.sample.labels.numpy(), "radii": self.radii, "scores": self.sample_scores}
        photos = [[photo.sha256, photo.city] for photo in self.sample.photos]
        description = {"facts": self.facts, "sample": photos, "results": self.results}
        with atomic(folder) as draft:
            save_learner(draft, self.learner, self.facts)
            save_trust(draft, self.card, self.applicability, description, arrays)
            if len(self.ledger.photos):
                self.ledger.save(draft / "ledger")

    @classmethod
    def load(cls, folder: Path, trust: Trust = False) -> Self:
        """It needs `folder` for its ledger and any backbone. A `PhotoModel` does not."""
        learner = load_learner(folder, trust)
        applicability, description, arrays = load_trust(folder, "lifelong", [learner.recipe.method])
        photos = saved_photos(description["sample"], grouped(arrays))
        return cls(
            learner,
            Examples.of(photos, torch.tensor(arrays["labels"])),
            _migrated(description["facts"]),
            applicability,
            arrays["radii"],
            arrays["scores"],
            tuple(CityScore(*row) for row in description.get("results", ())),
            folder.absolute() / "ledger" if (folder / "ledger").is_dir() else Ledger(),
        )


def validation_sample(validation: Examples) -> Examples:
    """Examples come in the order of their hashes, so a city's first rows are a random sample."""
    return validation[[row for rows in validation.rows_by_city().values() for row in rows[:SAMPLE_A_CITY]]]


def applicability_of(learner: Learner[Any], photos: Sequence[Photo]) -> Applicability:
    return Applicability.fit(describe(photos, learner.recipe.backbone.name), [photo.city for photo in photos])


def _migrated(facts: dict[str, Any]) -> dict[str, Any]:
    """The first models lack three of the settings that prepare photos."""
    if (photos := facts.get("photos")) is None:
        return facts
    split = {"rate_first": False} | photos["split"]
    return facts | {"photos": {"ranges": {}, "outcomes": {}} | photos | {"split": split}}


def _verdicts(results: Sequence[CityScore]) -> str:
    """The lowest score first, and what is unknown before that."""
    table = pd.DataFrame(results, columns=CityScore._fields).sort_values("spearman", kind="stable")
    lines = [text for kind, text in _UNMEASURED.items() if kind not in set(table["kind"])]
    kinds = sorted(table.groupby("kind"), key=lambda group: group[1]["spearman"].mean())
    lines += [_verdict(str(kind), rows) for kind, rows in kinds]
    parts = [bullets(lines), _MEASURES]
    if results:
        version = table.pop("current").map({True: "this model", False: "an earlier version"})
        version = version.mask(table["kind"] == "unseen", "a version without the city")
        parts.append(markdown_table(table.assign(measured_on=version)))
    return "\n\n".join(parts)


def _verdict(kind: str, rows: pd.DataFrame) -> str:
    mean, worst = rows["spearman"].mean(), rows.iloc[0]
    margin = chance_margin(rows["photos"])
    text = f"{_KINDS[kind]}, the Spearman correlation is **{mean:.3f}** ± {margin:.2f}"
    text += ", which **cannot be told from chance**." if mean <= margin else "."
    if len(rows) > 1:
        text += f" The worst city is {literal(worst['city'])}, at {worst['spearman']:.3f}."
    if kind == "test" and (stale := (~rows["current"]).sum()):
        text += f" {stale} of these {len(rows)} scores date from before photos were added or a city removed."
    return text


def _correlations(model: DeployedLifelong) -> pd.DataFrame:
    """The pairs that the model confuses most come first."""
    cities = np.array([photo.city for photo in model.sample.photos])
    labels = pd.DataFrame(model.sample.labels.numpy(), dtype=float)
    scores = pd.DataFrame(model.sample_scores, dtype=float).where(labels.notna())
    ours, theirs = ((x - x.groupby(cities).transform("mean")).corr().to_numpy() for x in (scores, labels))
    rows = [
        (f"{first} and {second}", ours[i, j], theirs[i, j])
        for (i, first), (j, second) in combinations(enumerate(model.facts["dimensions"]), 2)
    ]
    table = pd.DataFrame(rows, columns=["dimensions", "model", "people"])
    return table.loc[(table["people"].abs() - table["model"].abs()).sort_values(kind="stable").index]
