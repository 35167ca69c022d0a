"""How a deployed model, its intervals and its flag hold, in the cities that it saw and in others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from streetshift.evaluation.intervals import conformal_radius, trust_by_city
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.deployed import Deployed, applicability_of
from streetshift.lifelong.examples import Photo
from streetshift.lifelong.predictions import HELD_OUT, MAIN, score_column
from streetshift.lifelong.results import Exam, Kind, Result
from streetshift.lifelong.views import View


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
            applicability = applicability_of(sample, model.learner.family)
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
