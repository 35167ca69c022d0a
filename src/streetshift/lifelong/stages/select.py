"""Choose the model to deploy, on validation data alone, and measure its intervals."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from streetshift.errors import UserError
from streetshift.evaluation.intervals import trust_summary
from streetshift.lifelong.checkpoint import load_learner
from streetshift.lifelong.data.layout import RATINGS_SUMMARY, SIGNATURES
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.deployed import Deployed, validation_sample
from streetshift.lifelong.embedding import Embedder, labelled
from streetshift.lifelong.exposure import is_legible
from streetshift.lifelong.ledger import Ledger
from streetshift.lifelong.paths import BEST_MODEL, METHOD_MODELS, METRICS, PREDICTIONS, VALIDATION_SCORES
from streetshift.lifelong.trust import Trial
from streetshift.runtime.files import read_json, read_parquet, write_csv, write_json
from streetshift.settings.compute import Compute
from streetshift.settings.photos import PhotoSettings
from streetshift.sources.synthetic import synthetic_mark


def run() -> None:
    method, dataset, compute = _best_method(), Dataset.load(), Compute.load()
    learner = load_learner(METHOD_MODELS / method)
    held_out = dataset.images[dataset.images["partition"] != "train"]
    embedder = Embedder(learner.encoding(learner.recipe), compute)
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
    print(f"{BEST_MODEL} is {best}, with a validation Spearman of {scores[best]:.3f}.")
    return best


def _is_reference(method: str) -> bool:
    return bool(read_json(METHOD_MODELS / method / "model.json")["description"]["is_reference"])
