"""Fits: each a recipe and a seed, taken through one or more city orders, giving predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import restore
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.data.examples import Turn, labelled
from streetshift.lifelong.methods.base import Learner, Recipe, recipe_for, seeds_for
from streetshift.lifelong.results.predictions import DEFAULT_VARIANT, HELD_OUT, MAIN, score_column
from streetshift.lifelong.stream import Step, run_stream
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.progress import log
from streetshift.runtime.resume import Result
from streetshift.runtime.shards import own_share
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import LifelongSettings, Stream
from streetshift.vision.embedding import Embedder, with_precision_settled
from streetshift.vision.tokens import Encoding, Photo
from streetshift.vision.views import View

_SECONDS_WORTH_A_LINE = 10


@dataclass(frozen=True)
class StreamFit:
    recipe: Recipe[Any]
    seed: int
    streams: Mapping[str, Sequence[str]]
    variant: str = DEFAULT_VARIANT
    degraded_share: float = 0.0
    # Whether the model that ends the main stream is wanted.
    keeps_model: bool = False

    @property
    def encoding(self) -> Encoding:
        return self.recipe.encoding


@dataclass(frozen=True)
class StreamResults:
    predictions: pd.DataFrame
    # Each fit's `training_seconds`. No two runs repeat them, so they are no output of a stage.
    timings: pd.DataFrame
    # The final model of each fit that keeps it.
    learners: list[Learner[Any]]


def fit(method: str, dataset: PhotoDataset, settings: LifelongSettings, compute: Compute) -> StreamResults:
    """Take a method through the stream of cities, once for each seed. The model of seed 0 is kept."""
    recipe, streams = recipe_for(method, settings), _streams(dataset, settings.stream)
    fits = [
        StreamFit(recipe, seed, streams, degraded_share=settings.stream.degraded_share, keeps_model=seed == 0)
        for seed in seeds_for(recipe, settings.seeds)
    ]
    return run_fits(method, fits, dataset, compute)


def run_fits(name: str, fits: Sequence[StreamFit], dataset: PhotoDataset, compute: Compute) -> StreamResults:
    compute = with_precision_settled(compute)
    # The cache is filled up front, so that parallel fits do not each embed the same photos.
    for encoding, degraded_share in dict.fromkeys((fit.encoding, fit.degraded_share) for fit in fits):
        Embedder(encoding, compute).photos(dataset.images)
        Embedder(encoding, compute, View.DEGRADED).photos(dataset.degraded_rows(degraded_share))
    with own_share() as share:
        outcomes = run_jobs(_Fitter(dataset, compute), fits[share], f"Fitting {name}", compute)
    timings, learners = [], []
    for fit, outcome in zip(fits, outcomes, strict=True):
        timings.append({"variant": fit.variant, "seed": fit.seed, "training_seconds": outcome.seconds})
        if outcome.state:
            photos = embedded(dataset.images, fit.encoding, compute)
            learners.append(restore(fit.recipe, outcome.state, photos))
    predictions = pd.concat([outcome.predictions for outcome in outcomes], ignore_index=True)
    return StreamResults(predictions, pd.DataFrame(timings), learners)


def city_order(dataset: PhotoDataset, stream: Stream) -> list[str]:
    """The cities that the settings list, then the others in their default order."""
    dataset.require_cities(stream.order, "lifelong.stream.order")
    return list(dict.fromkeys([*stream.order, *dataset.cities]))


def _streams(dataset: PhotoDataset, stream: Stream) -> dict[str, list[str]]:
    """Holding out the last cities costs nothing: that stream's checkpoints are the main one's."""
    order = city_order(dataset, stream)
    if isinstance(stream.held_out, int):
        seen = order[: max(1, len(order) - stream.held_out)]
    else:
        dataset.require_cities(stream.held_out, "lifelong.stream.held_out")
        seen = [city for city in order if city not in stream.held_out]
    if not seen:
        raise UserError("lifelong.stream.held_out names every city. Leave at least one to train on.")
    return {MAIN: order} if seen == order else {MAIN: order, HELD_OUT: seen}


def embedded(
    images: pd.DataFrame, encoding: Encoding, compute: Compute, view: View = View.PLAIN
) -> dict[str, Photo]:
    """The photos of those rows, by SHA-256."""
    return {photo.sha256: photo for photo in Embedder(encoding, compute, view).photos(images)}


def turn_of(dataset: PhotoDataset, city: str, photos: Mapping[str, Photo]) -> Turn:
    turn = Turn(
        city,
        *(labelled(dataset.rows(part, city), dataset.dimensions, photos) for part in ("train", "val")),
    )
    if not turn.train:
        raise UserError(f"{city} has no labelled training photo. Label some, or remove the city.")
    return turn


class _Outcome(NamedTuple):
    predictions: pd.DataFrame
    seconds: float
    # Without the buffer's features, which the cache has, so that a worker sends little back.
    state: Result | None


@dataclass(frozen=True)
class _Fitter:
    dataset: PhotoDataset
    compute: Compute

    def __call__(self, fit: StreamFit) -> _Outcome:
        photos = embedded(self.dataset.images, fit.encoding, self.compute)
        tables, seconds, state = [], 0.0, None
        for stream, cities in fit.streams.items():
            turns = [turn_of(self.dataset, city, photos) for city in cities]
            for number, step in enumerate(run_stream(fit.recipe, turns, fit.seed, self.compute), start=1):
                made = [self._predict(step, self.dataset.rows("test"), photos, View.PLAIN)]
                if stream == MAIN:
                    _announce(fit, step, number)
                    seconds += step.training_seconds()
                    if number == len(cities):
                        made += self._finish(step, fit, photos)
                        state = step.state() if fit.keeps_model else None
                tables.append(
                    pd.concat(made).assign(stream=stream, step=number, trained_on=cities[number - 1])
                )
        predictions = pd.concat(tables).assign(method=fit.recipe.method, variant=fit.variant, seed=fit.seed)
        return _Outcome(predictions, seconds, state)

    def _finish(self, step: Step, fit: StreamFit, photos: Mapping[str, Photo]) -> list[pd.DataFrame]:
        """What only the final model is asked for."""
        rows = self.dataset.degraded_rows(fit.degraded_share)
        degraded = embedded(rows, fit.encoding, self.compute, View.DEGRADED)
        return [
            self._predict(step, self.dataset.rows("val"), photos, View.PLAIN),
            self._predict(step, rows, degraded, View.DEGRADED),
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


def _announce(fit: StreamFit, step: Step, number: int) -> None:
    """The progress bar counts whole fits, and one of those can take hours."""
    if (seconds := step.training_seconds()) > _SECONDS_WORTH_A_LINE:
        name = f"{fit.recipe.method} ({fit.variant}, seed {fit.seed})"
        log.warning(f"{name}: city {number}/{len(fit.streams[MAIN])} took {seconds:.0f} s")
