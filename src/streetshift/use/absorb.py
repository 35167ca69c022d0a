"""Teaching a lifelong model more photos, with the earlier ones gone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetshift.datasets.provenance import is_synthetic
from streetshift.datasets.surveys.collection import Collection, Wanted
from streetshift.datasets.surveys.formats import COLUMN_NAMES, read_collection
from streetshift.datasets.surveys.manifest import read_manifest
from streetshift.errors import UserError
from streetshift.gates.receipt import SUITES
from streetshift.gates.suites import check_facts
from streetshift.lifelong import stream
from streetshift.lifelong.checkpoint import learner_state, restore, saved_settings
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.data.examples import Examples, labelled
from streetshift.lifelong.data.facts import gather_facts, leakage
from streetshift.lifelong.data.inspection import inspect_photos, with_copy_groups
from streetshift.lifelong.data.labels import (
    Rated,
    check_within_bounds,
    rate,
    rate_images,
    rated_dimensions,
    with_ratings,
)
from streetshift.lifelong.data.population import Prepared, Splitter, describe_fates, prepare
from streetshift.lifelong.data.ratings import RATING_BOUNDS, describe_votes
from streetshift.lifelong.fitting import embedded, turn_of
from streetshift.lifelong.methods.base import Learner
from streetshift.lifelong.model import DeployedLifelong, validation_sample
from streetshift.lifelong.results.exam import CityScore
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.progress import log, track
from streetshift.runtime.worker import one_thread
from streetshift.settings.columns import Range
from streetshift.settings.compute import Compute
from streetshift.settings.photos import Minimums, PhotoSettings
from streetshift.tables.intake import Intake
from streetshift.tables.points import read_written_points, written_points_column
from streetshift.tables.ranges import Scale, require_scale
from streetshift.tables.roles import PATH, SPELLINGS, find_key, refuse_unknown_roles
from streetshift.use.rate import checked
from streetshift.use.repeats import (
    REPEAT,
    TopUp,
    known_cities,
    recognise,
    require_known_repeats,
    require_right_names,
)
from streetshift.use.rows import Rows, open_table
from streetshift.use.score import AUTOMATIC
from streetshift.vision.tokens import Photo

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Absorbed:
    model: DeployedLifelong
    # How each `city`'s validation `photos` fare. `before` and `after` are Spearman correlations;
    # `error_before` and `error_after` are on the labels' scale.
    comparison: pd.DataFrame
    # How the data was read and split, and what `force` let pass.
    notes: tuple[str, ...]


def absorb(
    data: Rows,
    model: DeployedLifelong,
    compute: Compute = AUTOMATIC,
    scale: Scale | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
    outcomes: Mapping[str, str] | None = None,
    force: bool = False,
) -> Absorbed:
    """A new model that has learnt `data` too, rated, split and gated as the model's own data was.

    `data` is a manifest with scores, or any source of photos and votes that `init` reads.
    `scale` is the lowest and highest possible score, if the scores are not on the model's scale.
    `force` accepts a model that is worse than `model`, and takes cities as named.
    """
    notes: list[str] = []

    def tell(note: str) -> None:
        notes.append(note)
        log.info(note)

    saved = saved_settings(PhotoSettings, model.facts["photos"], Path("The model")).model_dump()
    own = {"columns": columns or {}, "ranges": ranges or {}, "outcomes": outcomes or {}, "exact_counts": {}}
    rated, settings = _rate(data, model, checked(PhotoSettings, saved | own), scale, tell)
    dataset = _prepare(rated, model, settings, compute, force, tell)
    photos = embedded(dataset.images, model.learner.recipe.encoding, compute)

    def examples(partition: str, cities: list[str]) -> Examples:
        rows = dataset.rows(partition)
        return labelled(rows[rows["city"].isin(cities)], dataset.dimensions, photos)

    if not force:
        _refuse_reversed(model, examples("train", dataset.cities), compute)
    taught = _learn(model, dataset, photos, compute)
    comparison = _compare(model, taught, model.sample + examples("val", dataset.cities), compute, force, tell)
    new_cities = [city for city in dataset.cities if city not in model.learner.cities]
    results = model.dated_results + _test(model, taught, examples("test", new_cities), compute)
    ledger = model.ledger.including(dataset.images, new_cities)
    return Absorbed(taught.with_records(results, ledger), comparison, tuple(notes))


def _learn(
    model: DeployedLifelong, dataset: PhotoDataset, photos: Mapping[str, Photo], compute: Compute
) -> DeployedLifelong:
    """On one thread, and rebuilt for every city, as in the pipeline, so that it is the very same model."""
    learner, sample = model.learner, model.sample
    facts = model.facts | {"synthetic": model.facts["synthetic"] or dataset.synthetic}
    with one_thread():
        for city in track(dataset.cities, "Learning", len(dataset.cities)):
            learner, turn = _rebuilt(learner), turn_of(dataset, city, photos)
            stream.absorb(learner, turn, facts["seed"], compute)
            sample = validation_sample(sample + turn.validation)
        return DeployedLifelong.of(learner, sample, facts, compute)


def _rebuilt(learner: Learner[Any]) -> Learner[Any]:
    description, arrays = learner_state(learner, with_photos=True)
    # Copies, laid out as in a saved model: the layout decides the order of sums, and so their rounding.
    copies = {name: np.array(array, order="C") for name, array in arrays.items()}
    return restore(learner.recipe, (description, copies))


def _refuse_reversed(model: DeployedLifelong, train: Examples, compute: Compute) -> None:
    """The new photos show this far more surely than the few kept ones show the harm that it does."""
    scores = stream.predict(model.learner, train.photos, compute)
    for city, dimension, found in model.exam(train).reversals(scores):
        raise UserError(
            f"The {model.facts['dimensions'][dimension]} labels of {city} run against the model's scores, "
            f"with a Spearman correlation of {found:.2f}. Reverse them if their lowest value means the most, "
            "or add --force to learn them as they are."
        )


def _compare(
    before: DeployedLifelong,
    after: DeployedLifelong,
    validation: Examples,
    compute: Compute,
    force: bool,
    tell: Tell,
) -> pd.DataFrame:
    exam = before.exam(validation)
    old, new = (stream.predict(model.learner, validation.photos, compute) for model in (before, after))
    if setbacks := exam.setbacks(old, new, before.learner.cities):
        worse = (
            f"These photos make the model worse by more than sampling noise: {', and '.join(setbacks[:2])}."
        )
        if not force:
            raise UserError(
                f"{worse} Check that each label is its photo's, and on the model's scale, "
                "or add --force to accept the model anyway."
            )
        tell(worse)
    was, now = (exam.by_city(scores).set_index("city").loc[after.learner.cities] for scores in (old, new))
    figures = {"before": was["spearman"], "after": now["spearman"], "photos": now["photos"]}
    return pd.DataFrame(figures).assign(error_before=was["error"], error_after=now["error"]).reset_index()


def _test(
    before: DeployedLifelong, after: DeployedLifelong, test: Examples, compute: Compute
) -> tuple[CityScore, ...]:
    """New cities' scores for the card. To the earlier model, they are unseen."""
    if not test:
        return ()
    exam = after.exam(test)
    old, new = (stream.predict(model.learner, test.photos, compute) for model in (before, after))
    return exam.results(new, "test") + exam.results(old, "unseen")


def _rate(
    data: Rows, model: DeployedLifelong, settings: PhotoSettings, scale: Scale | None, tell: Tell
) -> tuple[Rated, PhotoSettings]:
    """The data's labels, and the settings with the bounds of the dimensions that it has."""
    if scale and not scale[0] < scale[1]:
        raise UserError(f"--scale takes the lowest and then the highest, not {scale[0]:g} and {scale[1]:g}.")
    if isinstance(data, pd.DataFrame):
        origin, collection = Path("The table"), _read_frame(data, Wanted.by(settings))
    elif (origin := Path(data)).exists():
        collection = read_collection(origin.resolve(), Wanted.by(settings))
    else:
        raise UserError(f"{data} does not exist.")
    for note in collection.notes:
        tell(note)
    settings = settings.model_copy(update={"bounds": _bounds(collection, origin, model, scale)})
    rated = rate(collection, settings)
    if len(rated.screened):
        tell(f"{describe_votes(rated.screened)}.")
    return rated, settings


def _read_frame(frame: pd.DataFrame, wanted: Wanted) -> Collection:
    refuse_unknown_roles(wanted.reading, (*COLUMN_NAMES, *wanted.dimensions))
    table = open_table(frame).read_with(wanted.reading)
    # A file without cities is named for its folder, and a DataFrame has none.
    table.require(*SPELLINGS["city"])
    path = table.require(*PATH)
    paths = table.text(path).map(lambda name: str(Path(name).resolve()), na_action="ignore").astype("str")
    # Whole paths stand in for ids, wherever the working folder is.
    added = {path: paths} | ({"image_id": paths} if find_key(table) == path else {})
    if not table.find("lat", "latitude") and (points := written_points_column(table.cells)):
        added |= dict(read_written_points(table.cells[points], table.path))
    return read_manifest(replace(table, cells=table.cells.assign(**added)), wanted).narrowed(wanted)


def _bounds(
    collection: Collection, origin: Path, model: DeployedLifelong, scale: Scale | None
) -> dict[str, Scale]:
    """Only the model's dimensions that the data has. Ratings from votes have a scale of their own."""
    images, facts, bounds = collection.images, model.facts, {}
    scales = {name: (low, high) for name, (low, high) in facts["bounds"].items() if name in collection.scored}
    kept = pd.DataFrame(model.sample.labels.numpy(), columns=facts["dimensions"], dtype=float)
    kept = pd.DataFrame({name: low + (high - low) * kept[name] for name, (low, high) in scales.items()})
    rescaled = Intake(scale=scale).to_rescale(images, kept, scales, origin) if scale and scales else []
    for name, own in facts["bounds"].items():
        if name in scales:
            low, high = bounds[name] = scale if scale and name in rescaled else scales[name]
            # Ratings of 1 to 5 fit inside a scale of 10, and would teach that the whole city is dreadful.
            for city, scores in () if scale else images.groupby("city")[name]:
                require_scale(scores, (low, high), kept[name], f"The {name} scores of {city}", "the model's")
            remedy = (
                f"Give the right scale with --scale LOWEST HIGHEST, or --range {name}={low:g}..{high:g} if "
                "such a value stands for no score."
            )
            check_within_bounds(images, name, (low, high), remedy)
        elif name in collection.dimensions:
            bounds[name] = (own[0], own[1]) if name in facts["rated"] else RATING_BOUNDS
    if not bounds:
        votes = f" It has {describe_votes(collection.votes)}." if len(collection.votes) else ""
        raise UserError(
            f"The data has no scores or votes for any of: {', '.join(facts['dimensions'])}.{votes}"
        )
    return bounds


def _prepare(
    rated: Rated, model: DeployedLifelong, settings: PhotoSettings, compute: Compute, force: bool, tell: Tell
) -> PhotoDataset:
    """The photos that the model has not met: top-ups of known cities first, then new cities."""
    images, inspected = rated.images, inspect_photos(rated.images["path"])
    seen = recognise(model, images, inspected, compute)
    names = known_cities(model, images["city"], seen)
    known, images = images["city"].isin(names), images.assign(city=images["city"].replace(names))
    if not force:
        require_known_repeats(model, images, seen)
        require_right_names(model, images, seen)
    # A photo that comes under a known city and a new one belongs to the known.
    repeated = seen["met_as"].notna() | seen["copy_group"].isin(seen["copy_group"][known].dropna())
    batch, parts = _Batch(images, rated.votes, inspected), []
    if known.any():
        parts.append(_top_up(batch.where(known, settings), settings, model, seen[known], force, tell))
    if (fresh := ~known & ~repeated).any():
        parts.append(_new_cities(batch.where(fresh, settings), settings, tell))

    strays = images.loc[~known & repeated, ["city"]].assign(partition=None, reason=REPEAT)
    lines = [f"{name} is taken to be {city}" for name, city in names.items() if name != city]
    lines += describe_fates(pd.concat([*(part.manifest for part in parts), strays], ignore_index=True))
    small = [f"{city} is too small, with {lack}" for part in parts for city, lack in part.shortfalls.items()]
    if not (cities := [city for part in parts for city in part.cities]):
        remedy = (
            "more photos, spread over the city"
            if small
            else "photos that the model has not met, from outside the areas that it holds out"
        )
        raise UserError(f"No photo is left to learn ({'; '.join(lines + small)}). Give {remedy}.")
    for line in lines + small:
        tell(line)
    kept = pd.concat(part.images[part.images["city"].isin(cities)].merge(part.signatures) for part in parts)
    kept = kept.reindex(columns=kept.columns.union(model.facts["dimensions"]))
    return PhotoDataset.of(kept, model.facts["bounds"], cities, is_synthetic(cities))


@dataclass(frozen=True)
class _Batch:
    """Rated rows, the votes between them, and what their photos show."""

    images: pd.DataFrame
    votes: pd.DataFrame
    inspected: pd.DataFrame

    def where(self, which: pd.Series, settings: PhotoSettings) -> "_Batch":
        if which.all():
            return self
        images, names = self.images[which], rated_dimensions(self.images, settings)
        votes = self.votes[self.votes[["left", "right"]].isin(set(images["image_id"])).all(axis=1)]
        if names and not settings.split.rate_first:
            # Each side is rated from these votes alone, and the gate holds its labels to these ratings.
            ratings = rate_images(images, votes[votes["dimension"].isin(names)], settings.ratings)
            images = with_ratings(images, which[which], ratings, names)
        return _Batch(images, votes, with_copy_groups(self.inspected[which]))

    def prepare(self, settings: PhotoSettings, split: Splitter | None = None) -> Prepared:
        return prepare(self.images, self.votes, settings, split, self.inspected)

    def facts(self, prepared: Prepared, settings: PhotoSettings) -> dict[str, pd.DataFrame]:
        tables = prepared.images, prepared.votes, prepared.manifest, self.images, self.votes
        return gather_facts(*tables, prepared.cities, settings, self.inspected)


def _new_cities(batch: _Batch, settings: PhotoSettings, tell: Tell) -> Prepared:
    prepared = batch.prepare(settings)
    if prepared.cities:
        check_facts("lifelong", batch.facts(prepared, settings), TEMPLATE / SUITES)
        for caveat in prepared.caveats():
            tell(caveat)
    return prepared


def _top_up(
    batch: _Batch,
    settings: PhotoSettings,
    model: DeployedLifelong,
    seen: pd.DataFrame,
    force: bool,
    tell: Tell,
) -> Prepared:
    """Repeats stay until the photos are rated, since new photos are compared with them."""
    met_as = seen.dropna(subset="met_as").groupby("sha256")["met_as"].first()
    any_number = settings.model_copy(update={"minimums": Minimums.model_construct(train=0, val=0, test=0)})
    prepared = batch.prepare(any_number, TopUp(model.ledger, met_as))
    new = ~prepared.images["sha256"].isin(met_as.index)
    images = prepared.images[new]
    if settings.split.method == "spatial":
        in_space = images["city"].isin(model.ledger.areas["city"])
        _check_positions(images[in_space & images["lat"].isna()], force, tell)
    if new.any():
        facts = batch.facts(prepared, settings)
        # A top-up may be one photo, so counts and variety go unchecked. A repeat's side is already settled.
        sides = prepared.images.assign(partition=prepared.images["partition"].where(new, REPEAT))
        leaks = {"split_leakage": leakage(sides, settings), "photo_leakage": facts["photo_leakage"][new]}
        accounts = {name: facts[name] for name in ("photos", "photo_accounts")}
        check_facts("lifelong", leaks | accounts, TEMPLATE / SUITES)
    manifest = prepared.manifest.copy()
    manifest.loc[manifest["sha256"].isin(met_as.index), ["partition", "reason"]] = None, REPEAT
    cities = sorted(set(images.loc[images["partition"] == "train", "city"]))
    return replace(prepared, images=images, manifest=manifest, cities=cities)


def _check_positions(unplaced: pd.DataFrame, force: bool, tell: Tell) -> None:
    for city, ids in unplaced.groupby("city")["image_id"]:
        risk = (
            f"{city} is split in space, and {len(ids):,} of its new photos, such as image {ids.iloc[0]}, "
            "have no position, so they may lie in the areas that it holds out."
        )
        if not force:
            raise UserError(f"{risk} Give their lat and lon, or add --force to split them at random.")
        tell(f"{risk} They are split at random.")
