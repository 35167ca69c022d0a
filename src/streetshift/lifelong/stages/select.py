"""Choose the model to deploy, on validation data alone, and measure its intervals."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.data.examples import labelled
from streetshift.lifelong.ledger import Ledger
from streetshift.lifelong.methods import REGISTRY
from streetshift.lifelong.model import Deployed, applicability_of, validation_sample
from streetshift.lifelong.paths import (
    BEST_MODEL,
    METHOD_MODELS,
    METRICS,
    PREDICTIONS,
    RATINGS_SUMMARY,
    SIGNATURES,
    VALIDATION_SCORES,
)
from streetshift.lifelong.results.exam import Exam, Kind, Result
from streetshift.lifelong.results.predictions import HELD_OUT, MAIN, score_column
from streetshift.runtime.files import read_json, read_parquet, write_csv, write_json
from streetshift.runtime.progress import log
from streetshift.settings.compute import Compute
from streetshift.settings.photos import PhotoSettings
from streetshift.trust.intervals import conformal_radius, trust_by_city, trust_summary
from streetshift.vision.embedding import Embedder
from streetshift.vision.photos import is_legible
from streetshift.vision.tokens import Photo
from streetshift.vision.views import View


@dataclass(frozen=True)
class Trial:
    """A deployed model on the test photos. `photos` and `legible` are keyed by SHA-256.

    `seen` cities judge the deployed model. `unseen` ones judge the same method's model that never met
    them, with intervals calibrated on the test areas of the cities that it did meet.
    """

    model: Deployed
    predictions: pd.DataFrame
    dataset: Dataset
    photos: Mapping[str, Photo]
    legible: Mapping[str, bool]

    def results(self) -> tuple[Result, ...]:
        held_out = self._final(HELD_OUT)
        unseen = held_out[~held_out["city"].isin(self._met)]
        return self._results(self._final(MAIN), "test") + self._results(unseen, "unseen")

    def table(self) -> pd.DataFrame:
        """One row a dimension and city. Widths and errors are on the scale 0 to 1."""
        model = self.model
        tables = list(self._judge("seen", self._final(MAIN), model))
        if self._met:
            rows = self._final(HELD_OUT)
            seen = rows["city"].isin(self._met)
            radii = [conformal_radius(_errors(rows[seen], name)) for name in self.dataset.dimensions]
            sample = model.sample[[row for row, p in enumerate(model.sample.photos) if p.city in self._met]]
            applicability = applicability_of(sample, model.learner.recipe.backbone.name)
            tables += self._judge(
                "unseen", rows[~seen], replace(model, radii=np.array(radii), applicability=applicability)
            )
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def _own(self) -> pd.DataFrame:
        rows = self.predictions[self.predictions["partition"] == "test"]
        return rows[(rows["seed"] == self.model.facts["seed"]) & (rows["view"] == View.PLAIN)]

    @cached_property
    def _met(self) -> set[str]:
        return set(self._own.loc[self._own["stream"] == HELD_OUT, "trained_on"])

    def _final(self, stream: str) -> pd.DataFrame:
        rows = self._own[self._own["stream"] == stream]
        columns = ["image_id", *map(score_column, self.dataset.dimensions)]
        return self.dataset.images.merge(rows.loc[rows["step"] == rows["step"].max(), columns], on="image_id")

    def _results(self, rows: pd.DataFrame, kind: Kind) -> tuple[Result, ...]:
        dimensions = self.dataset.dimensions
        exam = Exam.of(rows["city"].tolist(), rows[dimensions].to_numpy(float), self.model.facts)
        return exam.results(rows[list(map(score_column, dimensions))].to_numpy(float), kind)

    def _judge(self, kind: str, rows: pd.DataFrame, model: Deployed) -> Iterator[pd.DataFrame]:
        hashes = rows["sha256"].tolist()
        applicable = model.applies([self.photos[h] for h in hashes], [self.legible[h] for h in hashes])
        for name, radius in zip(self.dataset.dimensions, model.radii, strict=True):
            errors = _errors(rows, name)
            covered = errors <= radius if np.isfinite(radius) else np.nan
            scores = rows[score_column(name)]
            width = (scores + radius).clip(0, 1) - (scores - radius).clip(0, 1)
            judged = rows[["city"]].assign(error=errors, covered=covered, width=width, applicable=applicable)
            table = trust_by_city(judged.dropna(subset="error"))
            yield table.assign(dimension=name, cities=kind)[["cities", "dimension", *table.columns]]


def _errors(rows: pd.DataFrame, dimension: str) -> pd.Series:
    return (rows[score_column(dimension)] - rows[dimension]).abs()


def run() -> None:
    method, dataset, compute = _best_method(), Dataset.load(), Compute.load()
    learner = load_learner(METHOD_MODELS / method, [REGISTRY.find(method)])
    held_out = dataset.images[dataset.images["partition"] != "train"]
    embedder = Embedder(learner.recipe.encoding, compute)
    photos = {photo.sha256: photo for photo in embedder.photos(held_out)}
    sample = validation_sample(labelled(dataset.rows("val"), dataset.dimensions, photos))
    facts = {"dimensions": dataset.dimensions, "bounds": dataset.bounds, "synthetic": dataset.synthetic}
    deployed = Deployed.of(learner, sample, facts | {"seed": 0} | _preparation(), compute)
    legible = _legible(dataset.images[dataset.images["partition"] == "test"], embedder)
    trial = Trial(deployed, read_parquet(PREDICTIONS / f"{method}.parquet"), dataset, photos, legible)
    deployed.with_records(trial.results(), _ledger(dataset)).save(BEST_MODEL)

    trust = trial.table()
    mark = synthetic_mark(dataset.synthetic)
    write_csv(METRICS / "trust.csv", trust.assign(**mark))
    summary = {
        kind: trust_summary(rows.groupby("city", as_index=False).mean(numeric_only=True))
        for kind, rows in trust.groupby("cities")
    }
    write_json(METRICS / "trust.json", {"method": method} | summary | mark)


def _legible(images: pd.DataFrame, embedder: Embedder) -> dict[str, bool]:
    def judge(row: tuple[str, str]) -> tuple[str, bool]:
        sha256, path = row
        return sha256, is_legible(embedder.frame(Path(path), sha256))

    with ThreadPoolExecutor() as threads:
        return dict(threads.map(judge, zip(images["sha256"], images["path"], strict=True)))


def _ledger(dataset: Dataset) -> Ledger:
    # Data that the first version prepared has no signatures.
    if not SIGNATURES.is_file():
        return Ledger()
    return Ledger().including(dataset.images.merge(read_parquet(SIGNATURES)), dataset.cities)


def _preparation() -> dict[str, object]:
    """How this data was rated and split, so that `absorb` treats a new city alike."""
    settings = PhotoSettings.load().model_dump(mode="json")
    own_data: dict[str, object] = {
        "source": "",
        "columns": {},
        "ranges": {},
        "outcomes": {},
        "indicator": None,
        "exact_counts": {},
    }
    origins = read_json(RATINGS_SUMMARY)["dimensions"]
    rated = [name for name, origin in origins.items() if origin["scores_from"] != "source"]
    return {"photos": settings | own_data, "rated": rated}


def _best_method() -> str:
    scores: dict[str, float] = read_json(VALIDATION_SCORES)["spearman"]
    if not scores:
        raise UserError(
            "No city has three validation photos with different labels, so no model can be chosen."
        )
    # A reference keeps every training photo, so it is deployed only if nothing else was fitted.
    best = max(scores, key=lambda method: (not _is_reference(method), scores[method]))
    log.info(f"{BEST_MODEL} is {best}, with a validation Spearman of {scores[best]:.3f}.")
    return best


def _is_reference(method: str) -> bool:
    return bool(read_json(METHOD_MODELS / method / "model.json")["description"]["is_reference"])
