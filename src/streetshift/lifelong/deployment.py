"""Giving any method's fit its intervals, and measuring them on the test photos."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.data.examples import labelled
from streetshift.lifelong.ledger import Ledger
from streetshift.lifelong.methods import REGISTRY
from streetshift.lifelong.methods.base import Learner
from streetshift.lifelong.model import DeployedLifelong, applicability_of, validation_sample
from streetshift.lifelong.results.exam import CityScore, Exam, Kind
from streetshift.lifelong.results.predictions import HELD_OUT, MAIN, score_column
from streetshift.runtime.files import read_json, read_parquet
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings
from streetshift.settings.photos import PhotoSettings
from streetshift.trust.intervals import conformal_radius, trust_by_city
from streetshift.vision.embedding import Embedder
from streetshift.vision.photos import is_legible
from streetshift.vision.tokens import Photo
from streetshift.vision.views import View

# The one seed whose model the fit stage keeps.
_SEED = 0
# A column that no dimension is likely to share its name with.
_LEGIBLE = "photo:legible"
# Settings of `photos` that describe the study's own files, and so not those that `absorb` is given.
_WITHOUT_A_SOURCE: dict[str, object] = {
    "source": "",
    "columns": {},
    "ranges": {},
    "outcomes": {},
    "indicator": None,
    "exact_counts": {},
}


@dataclass(frozen=True)
class LifelongStudy:
    """What deploying needs besides a fit: the photos, and what `absorb` needs to treat new ones alike."""

    dataset: PhotoDataset
    ledger: Ledger
    settings: PhotoSettings
    # The dimensions whose labels came from votes.
    rated: list[str]

    @classmethod
    def load(cls) -> Self:
        origins = read_json(paths.RATINGS_SUMMARY)["dimensions"]
        rated = [name for name, origin in origins.items() if origin["scores_from"] != "source"]
        dataset, ledger = PhotoDataset.load(), Ledger()
        # Data that the first version prepared has no signatures.
        if paths.SIGNATURES.is_file():
            ledger = ledger.including(dataset.images.merge(read_parquet(paths.SIGNATURES)), dataset.cities)
        return cls(dataset, ledger, PhotoSettings.load(), rated)


def deploy(
    learner: Learner[Any], predictions: pd.DataFrame, study: LifelongStudy, compute: Compute
) -> tuple[DeployedLifelong, pd.DataFrame]:
    """The usable model, and `trust_by_city` of each dimension, with widths and errors from 0 to 1.

    `predictions` are the fit's. `seen` cities judge the deployed model. `unseen` ones judge the same method's
    model that never met them, with intervals calibrated on the test areas of the cities that it did meet.
    """
    dataset, embedder = study.dataset, Embedder(learner.recipe.encoding, compute)
    held_out = dataset.images[dataset.images["partition"] != "train"]
    photos = {photo.sha256: photo for photo in embedder.photos(held_out)}
    sample = validation_sample(labelled(dataset.rows("val"), dataset.dimensions, photos))
    facts = {
        "dimensions": dataset.dimensions,
        "bounds": dataset.bounds,
        "synthetic": dataset.synthetic,
        "seed": _SEED,
        "photos": study.settings.model_dump(mode="json") | _WITHOUT_A_SOURCE,
        "rated": study.rated,
    }
    model = DeployedLifelong.of(learner, sample, facts, compute)

    # The model and its intervals are fixed by now; test labels only measure them.
    test = held_out[held_out["partition"] == "test"]
    test = test.assign(**{_LEGIBLE: _legible(test, embedder)})
    seen, _ = _last_scores(predictions, MAIN, test, dataset.dimensions)
    results, tables = _results(model, seen, "test"), list(_judge(model, seen, photos, "seen"))
    rows, met = _last_scores(predictions, HELD_OUT, test, dataset.dimensions)
    if met:
        is_met = rows["city"].isin(met)
        results += _results(model, rows[~is_met], "unseen")
        tables += _judge(_calibrated_on(rows[is_met], model, met), rows[~is_met], photos, "unseen")
    return model.with_records(results, study.ledger), pd.concat(tables, ignore_index=True)


def load_fit(method: str) -> tuple[Learner[Any], pd.DataFrame]:
    """The learner and its predictions. Of a user's method, only the project's present file may run."""
    learner = load_learner(paths.METHOD_MODELS / method, [REGISTRY.find(method)])
    return learner, read_parquet(paths.PREDICTIONS / f"{method}.parquet")


def fit_description(method: str) -> dict[str, Any]:
    description: dict[str, Any] = read_json(paths.METHOD_MODELS / method / "model.json")["description"]
    return description


def find_fit(
    settings: LifelongSettings, method: str, dataset: PhotoDataset
) -> tuple[Learner[Any], pd.DataFrame]:
    """`load_fit` where DVC does not vouch for it: the fit must be of `dataset`."""
    if method not in settings.methods:
        raise UserError(f"{method} is not in lifelong.methods. Choose from {', '.join(settings.methods)}.")
    stale = UserError(f"The fit of {method} is not of the present prepared data. Run `dvc repro`.")
    if fit_description(method).get("training_sha256") != dataset.training_sha256():
        raise stale
    learner, predictions = load_fit(method)
    scored = predictions.loc[predictions["partition"] == "test", "image_id"]
    if set(scored) != set(dataset.rows("test")["image_id"]):
        raise stale
    return learner, predictions


def _legible(images: pd.DataFrame, embedder: Embedder) -> list[bool]:
    def judge(path: str, sha256: str) -> bool:
        return is_legible(embedder.frame(Path(path), sha256))

    with ThreadPoolExecutor() as threads:
        return list(threads.map(judge, images["path"], images["sha256"]))


def _last_scores(
    predictions: pd.DataFrame, stream: str, test: pd.DataFrame, dimensions: list[str]
) -> tuple[pd.DataFrame, set[str]]:
    """The `test` rows with the scores of the model that ends `stream`, and the cities that it met."""
    own = predictions[
        (predictions["partition"] == "test")
        & (predictions["seed"] == _SEED)
        & (predictions["view"] == View.PLAIN)
        & (predictions["stream"] == stream)
    ]
    last = own.loc[own["step"] == own["step"].max(), ["image_id", *map(score_column, dimensions)]]
    return test.merge(last, on="image_id"), set(own["trained_on"])


def _calibrated_on(rows: pd.DataFrame, model: DeployedLifelong, cities: set[str]) -> DeployedLifelong:
    misses = ((rows[score_column(name)] - rows[name]).abs() for name in model.facts["dimensions"])
    sample = [photo for photo in model.sample.photos if photo.city in cities]
    radii = np.array([conformal_radius(each) for each in misses])
    return replace(model, radii=radii, applicability=applicability_of(model.learner, sample))


def _results(model: DeployedLifelong, rows: pd.DataFrame, kind: Kind) -> tuple[CityScore, ...]:
    dimensions = model.facts["dimensions"]
    exam = Exam.of(rows["city"].tolist(), rows[dimensions].to_numpy(float), model.facts)
    return exam.results(rows[list(map(score_column, dimensions))].to_numpy(float), kind)


def _judge(
    model: DeployedLifelong, rows: pd.DataFrame, photos: Mapping[str, Photo], kind: str
) -> Iterator[pd.DataFrame]:
    applicable = model.applies([photos[sha256] for sha256 in rows["sha256"]], rows[_LEGIBLE])
    for outcome in model.outcomes:
        figures = outcome.judge(rows[[score_column(outcome.name)]].to_numpy(), rows[outcome.name].to_numpy())
        table = trust_by_city(rows[["city"]].assign(**figures, applicable=applicable).dropna(subset="error"))
        yield table.assign(dimension=outcome.name, cities=kind)[["cities", "dimension", *table.columns]]
