"""How the intervals and the applicability flag hold, in the cities that a model saw and in others."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from streetshift.evaluation.applicability import Applicability
from streetshift.evaluation.intervals import conformal_radius, trust_by_city
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.deployed import Deployed, applicability_of, describe
from streetshift.lifelong.examples import Photo
from streetshift.lifelong.predictions import HELD_OUT, MAIN, score_column
from streetshift.lifelong.views import View


def trust_table(
    model: Deployed, predictions: pd.DataFrame, dataset: Dataset, photos: Mapping[str, Photo]
) -> pd.DataFrame:
    """One row a dimension and city, on test photos. Widths and errors are on the scale 0 to 1.

    `seen` cities judge the deployed model. `unseen` ones judge the same method's model that never met
    them, with intervals calibrated on the test areas of the cities that it did meet.
    """
    own = predictions[(predictions["seed"] == model.facts["seed"]) & (predictions["view"] == View.PLAIN)]
    test = dataset.images.loc[dataset.images["partition"] == "test", "sha256"]
    vectors = pd.DataFrame(describe([photos[sha256] for sha256 in test], model.learner.family), index=test)
    tables = list(
        _judge("seen", _final(own, MAIN, dataset), model.radii, model.applicability, dataset, vectors)
    )
    if met := set(own.loc[own["stream"] == HELD_OUT, "trained_on"]):
        rows = _final(own, HELD_OUT, dataset)
        seen = rows["city"].isin(met)
        radii = np.array([conformal_radius(_errors(rows[seen], name)) for name in dataset.dimensions])
        sample = model.sample[[row for row, photo in enumerate(model.sample.photos) if photo.city in met]]
        tables += _judge(
            "unseen", rows[~seen], radii, applicability_of(sample, model.learner.family), dataset, vectors
        )
    return pd.concat(tables, ignore_index=True)


def _final(predictions: pd.DataFrame, stream: str, dataset: Dataset) -> pd.DataFrame:
    rows = predictions[(predictions["stream"] == stream) & (predictions["partition"] == "test")]
    scores = rows.loc[
        rows["step"] == rows["step"].max(), ["image_id", *map(score_column, dataset.dimensions)]
    ]
    return dataset.images.merge(scores, on="image_id")


def _errors(rows: pd.DataFrame, dimension: str) -> pd.Series:
    return (rows[score_column(dimension)] - rows[dimension]).abs()


def _judge(
    kind: str,
    rows: pd.DataFrame,
    radii: np.typing.NDArray[np.float64],
    applicability: Applicability,
    dataset: Dataset,
    vectors: pd.DataFrame,
) -> Iterator[pd.DataFrame]:
    applicable = applicability.applies(vectors.loc[rows["sha256"]].to_numpy())
    for name, radius in zip(dataset.dimensions, radii, strict=True):
        errors = _errors(rows, name)
        covered = errors <= radius if np.isfinite(radius) else np.nan
        judged = rows[["city"]].assign(error=errors, covered=covered, width=2 * radius, applicable=applicable)
        table = trust_by_city(judged.dropna(subset="error"))
        yield table.assign(dimension=name, cities=kind)[["cities", "dimension", *table.columns]]
