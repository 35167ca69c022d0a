"""One fit: a recipe and a seed, taken through one or more city orders, giving predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import save_learner
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.data.examples import Turn, labelled
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.results.predictions import DEFAULT_VARIANT, MAIN, score_column
from streetshift.lifelong.stream import Step, run_stream
from streetshift.runtime.files import WORK, write_csv
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.progress import log
from streetshift.runtime.shards import is_shard, own_share
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import Stream
from streetshift.vision.embedding import Embedder, with_precision_settled
from streetshift.vision.tokens import Encoding, Photo
from streetshift.vision.views import View

TIMINGS = WORK / "lifelong-timings"

_SECONDS_WORTH_A_LINE = 10


@dataclass(frozen=True)
class Fit:
    recipe: Recipe[Any]
    seed: int
    streams: Mapping[str, Sequence[str]]
    variant: str = DEFAULT_VARIANT
    degraded_share: float = 0.0
    # Where to save the model that ends the main stream, if anywhere.
    model_folder: Path | None = None

    @property
    def encoding(self) -> Encoding:
        return self.recipe.encoding


def city_order(dataset: Dataset, stream: Stream) -> list[str]:
    """The cities that the settings list, then the others in their default order."""
    dataset.require_cities(stream.order, "lifelong.stream.order")
    return list(dict.fromkeys([*stream.order, *dataset.cities]))


def embed_all(dataset: Dataset, encoding: Encoding, degraded_share: float, compute: Compute) -> None:
    """Fill the cache up front, so that parallel fits do not each embed the same photos."""
    Embedder(encoding, compute).photos(dataset.images)
    Embedder(encoding, compute, View.DEGRADED).photos(dataset.degraded_rows(degraded_share))


def run_fits(name: str, fits: Sequence[Fit], dataset: Dataset, compute: Compute) -> pd.DataFrame:
    """All fits' predictions. Training times go to the work folder, since no two runs repeat them."""
    compute = with_precision_settled(compute)
    for encoding, degraded_share in dict.fromkeys((fit.encoding, fit.degraded_share) for fit in fits):
        embed_all(dataset, encoding, degraded_share, compute)
    if is_shard():
        fits = [replace(fit, model_folder=None) for fit in fits]
    with own_share() as share:
        results = run_jobs(_Fitter(dataset, compute), fits[share], f"Fitting {name}", compute)
    timings = [
        {"variant": fit.variant, "seed": fit.seed, "training_seconds": seconds}
        for fit, (_, seconds) in zip(fits, results, strict=True)
    ]
    write_csv(TIMINGS / f"{name}.csv", pd.DataFrame(timings))
    return pd.concat([predictions for predictions, _ in results], ignore_index=True)


def turn_of(dataset: Dataset, city: str, photos: Mapping[str, Photo]) -> Turn:
    turn = Turn(
        city,
        *(labelled(dataset.rows(part, city), dataset.dimensions, photos) for part in ("train", "val")),
    )
    if not turn.train:
        raise UserError(f"{city} has no labelled training photo. Label some, or remove the city.")
    return turn


def _announce(fit: Fit, step: Step, number: int) -> None:
    """The progress bar counts whole fits, and one of those can take hours."""
    if (seconds := step.training_seconds()) > _SECONDS_WORTH_A_LINE:
        name = f"{fit.recipe.method} ({fit.variant}, seed {fit.seed})"
        log.warning(f"{name}: city {number}/{len(fit.streams[MAIN])} took {seconds:.0f} s")


@dataclass(frozen=True)
class _Fitter:
    dataset: Dataset
    compute: Compute

    def __call__(self, fit: Fit) -> tuple[pd.DataFrame, float]:
        embedded = Embedder(fit.encoding, self.compute).photos(self.dataset.images)
        photos = {photo.sha256: photo for photo in embedded}
        tables, seconds = [], 0.0
        for stream, cities in fit.streams.items():
            turns = [turn_of(self.dataset, city, photos) for city in cities]
            for number, step in enumerate(run_stream(fit.recipe, turns, fit.seed, self.compute), start=1):
                made = [self._predict(step, self.dataset.rows("test"), photos, View.PLAIN)]
                if stream == MAIN:
                    _announce(fit, step, number)
                    seconds += step.training_seconds()
                    if number == len(cities):
                        made += self._finish(step, fit, photos)
                tables.append(
                    pd.concat(made).assign(stream=stream, step=number, trained_on=cities[number - 1])
                )
        return pd.concat(tables).assign(method=fit.recipe.method, variant=fit.variant, seed=fit.seed), seconds

    def _finish(self, step: Step, fit: Fit, photos: Mapping[str, Photo]) -> list[pd.DataFrame]:
        """What only the final model is asked for."""
        dataset = self.dataset
        if fit.model_folder is not None:
            facts = {
                "dimensions": dataset.dimensions,
                "bounds": dataset.bounds,
                "synthetic": dataset.synthetic,
            }
            save_learner(fit.model_folder, step.learner, facts | {"seed": fit.seed})
        rows = dataset.degraded_rows(fit.degraded_share)
        degraded = Embedder(fit.encoding, self.compute, View.DEGRADED).photos(rows)
        return [
            self._predict(step, dataset.rows("val"), photos, View.PLAIN),
            self._predict(step, rows, {photo.sha256: photo for photo in degraded}, View.DEGRADED),
        ]

    def _predict(
        self, step: Step, rows: pd.DataFrame, photos: Mapping[str, Photo], view: View
    ) -> pd.DataFrame:
        # City by city, so that a new city leaves the others' stored scores valid.
        columns = [score_column(dimension) for dimension in self.dataset.dimensions]
        table = rows[["image_id", "city", "partition"]].assign(view=view.value)
        table[columns] = pd.DataFrame(index=rows.index, columns=columns, dtype="float32")
        for _, city in rows.groupby("city"):
            table.loc[city.index, columns] = step.scores([photos[sha256] for sha256 in city["sha256"]], view)
        return table
