"""Teaching a saved lifelong model more photos, with the earlier ones gone."""

import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from streetshift.datasets.provenance import is_synthetic
from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.formats import read_collection
from streetshift.errors import UserError
from streetshift.gates.suites import pass_gate
from streetshift.lifelong import paths, stream
from streetshift.lifelong.checkpoint import saved_settings
from streetshift.lifelong.data.dataset import Dataset
from streetshift.lifelong.data.examples import Examples, labelled
from streetshift.lifelong.data.facts import gather_facts, leakage
from streetshift.lifelong.data.labels import rated_dimensions, screen_votes
from streetshift.lifelong.data.population import Prepared, prepare_population, stream_order
from streetshift.lifelong.data.ratings import RATING_BOUNDS, describe_votes
from streetshift.lifelong.fitting import turn_of
from streetshift.lifelong.model import Deployed, validation_sample
from streetshift.lifelong.results.exam import Result
from streetshift.lifelong.stages import prepare, rate
from streetshift.project.files import add_missing_files
from streetshift.project.params import write_params
from streetshift.runtime.files import atomic, read_parquet, write_parquet
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.outputs import Outputs
from streetshift.runtime.progress import log
from streetshift.settings.base import PARAMS
from streetshift.settings.columns import Range, Reading
from streetshift.settings.compute import Compute
from streetshift.settings.photos import Minimums, PhotoSettings
from streetshift.tables.intake import Intake
from streetshift.tables.ranges import Scale, require_scale
from streetshift.tables.roles import PATH, SPELLINGS
from streetshift.use.repeats import (
    REPEAT,
    TopUp,
    known_cities,
    recognise,
    require_known_repeats,
    require_right_names,
)
from streetshift.use.rows import Rows, as_path, open_table
from streetshift.use.score import AUTOMATIC
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Photo


class _Part(NamedTuple):
    images: pd.DataFrame
    # Those that have photos to learn, in order.
    cities: list[str]
    # For each city, how many rows went to each partition, or were left out for each reason.
    fates: dict[str, dict[str, int]]
    # What each city that is too small lacks.
    shortfalls: dict[str, str]


def absorb(
    data: Rows,
    model: str | Path,
    out: str | Path,
    compute: Compute = AUTOMATIC,
    scale: Scale | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    ranges: Mapping[str, Range] | None = None,
    outcomes: Mapping[str, str] | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Write the taught model to `out`, and return how each city's validation photos fare.

    `before` and `after` are Spearman correlations; `error_before` and `error_after` are on the labels' scale.
    `data` is a manifest with scores, or any source of photos and votes that `init` reads.
    `scale` is the lowest and highest possible score, if the scores are not on the model's scale.
    `force` replaces a model at `out`, writes one that is worse than `model`, and takes cities as named.
    """
    data, model, out = as_path(data), Path(model), Path(out)
    Outputs("absorb", [data, model], force).check_model(out)
    before = Deployed.load(model)
    reading = Reading.of(columns, ranges).model_dump(mode="json") | {"outcomes": dict(outcomes or {})}
    saved = saved_settings(PhotoSettings, before.facts["photos"], model)
    settings = PhotoSettings.parse(saved.model_dump() | reading, "absorb")
    dataset = _prepare(data, before, settings, scale, compute, force)
    embedded = Embedder(before.learner.recipe.encoding, compute).photos(dataset.images)
    lesson = _Lesson(model, dataset, {photo.sha256: photo for photo in embedded}, compute)
    new_cities = [city for city in dataset.cities if city not in before.learner.cities]
    if not force:
        _refuse_reversed(before, lesson.examples("train", dataset.cities), compute)
    with atomic(out) as draft:
        # As a job, it runs on one thread as the pipeline's fits do, and so gives the very same model.
        (after,) = run_jobs(lesson, [draft], "Learning", workers=1)
        table = _compare(
            before, after, before.sample + lesson.examples("val", dataset.cities), compute, force
        )
        results = before.dated_results + _test(before, after, lesson.examples("test", new_cities), compute)
        after.with_records(results, before.ledger.including(dataset.images, new_cities)).save(draft)
    return table


def _refuse_reversed(model: Deployed, train: Examples, compute: Compute) -> None:
    """The new photos show this far more surely than the few kept ones show the harm that it does."""
    scores = stream.predict(model.learner, train.photos, compute)
    for city, dimension, found in model.exam(train).reversals(scores):
        raise UserError(
            f"The {model.facts['dimensions'][dimension]} labels of {city} run against the model's scores, "
            f"with a Spearman correlation of {found:.2f}. Reverse them if their lowest value means the most, "
            "or add --force to learn them as they are."
        )


def _compare(
    before: Deployed, after: Deployed, validation: Examples, compute: Compute, force: bool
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
                "or add --force to write the model anyway."
            )
        log.info(worse)
    was, now = (exam.by_city(scores).set_index("city").loc[after.learner.cities] for scores in (old, new))
    figures = {"before": was["spearman"], "after": now["spearman"], "photos": now["photos"]}
    return pd.DataFrame(figures).assign(error_before=was["error"], error_after=now["error"]).reset_index()


def _test(before: Deployed, after: Deployed, test: Examples, compute: Compute) -> tuple[Result, ...]:
    """New cities' scores for the card. To the earlier model, they are unseen."""
    if not test:
        return ()
    exam = after.exam(test)
    old, new = (stream.predict(model.learner, test.photos, compute) for model in (before, after))
    return exam.results(new, "test") + exam.results(old, "unseen")


def _prepare(
    data: Rows, model: Deployed, settings: PhotoSettings, scale: Scale | None, compute: Compute, force: bool
) -> Dataset:
    """Rate, split and gate the data in a scratch project, by the settings that the model was trained with."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        add_missing_files(root)
        settings = _for_source(settings, _as_file(data, root, settings), model, scale)
        write_params(root / PARAMS, {"photos": settings.model_dump(mode="json")})
        with _inside(root):
            rate.run()
        rated, votes = read_parquet(root / paths.RATED_IMAGES), read_parquet(root / paths.RATED_VOTES)
        rated["path"] = _resolved(rated["path"], root)
        seen = recognise(model, rated, compute)
        names = known_cities(model, rated["city"], seen)
        known = rated["city"].isin(names)
        rated["city"] = rated["city"].replace(names)
        if not force:
            require_known_repeats(model, rated, seen)
            require_right_names(model, rated, seen)
        # A photo that comes under a known city and a new one belongs to the known.
        repeated = seen["met_as"].notna() | seen["copy_group"].isin(seen["copy_group"][known].dropna())
        parts = []
        if known.any():
            rows = rated[known]
            parts.append(_top_up(rows, _between(votes, rows), settings, model, seen[known], root, force))
        if len(rows := rated[~known & ~repeated]) and (rows["city"].notna().any() or not parts):
            parts.append(_new_cities(rows, _between(votes, rows), settings, root))

    fates = {city: counts for part in parts for city, counts in part.fates.items()}
    for city, count in rated.loc[~known & repeated, "city"].value_counts().items():
        fates.setdefault(city, {})[REPEAT] = count
    lines = [f"{name} is taken to be {city}" for name, city in names.items() if name != city]
    for city, counts in fates.items():
        lines.append(f"{city}: {', '.join(f'{count:,} {fate}' for fate, count in counts.items())}")
    small = [f"{city} is too small, with {lack}" for part in parts for city, lack in part.shortfalls.items()]
    lines += small
    if not (cities := [city for part in parts for city in part.cities]):
        remedy = (
            "more photos, spread over the city"
            if small
            else "photos that the model has not met, from outside the areas that it holds out"
        )
        raise UserError(f"No photo is left to learn ({'; '.join(lines)}). Give {remedy}.")
    log.info("\n".join(lines))
    images = pd.concat(part.images[part.images["city"].isin(part.cities)] for part in parts)
    dimensions = model.facts["dimensions"]
    images = images.reindex(columns=images.columns.union(dimensions)).sort_values("sha256", ignore_index=True)
    return Dataset(images, dimensions, model.facts["bounds"], cities, is_synthetic(cities))


@contextmanager
def _inside(root: Path) -> Iterator[None]:
    # The stages' own report points to files that are about to be deleted.
    try:
        with chdir(root), redirect_stdout(io.StringIO()) as report:
            yield
    except UserError:
        log.info(report.getvalue().rstrip())
        raise


def _new_cities(rated: pd.DataFrame, votes: pd.DataFrame, settings: PhotoSettings, root: Path) -> _Part:
    prepared = prepare_population(rated, votes, settings)
    rows, cities = prepared.manifest, stream_order(rated, prepared.images)
    if cities:
        _gate(_facts(prepared, rated, votes, settings), root)
        summary = {
            "split_at_random": {city: why for city, why in prepared.at_random.items() if city in cities},
            "copies": {"photos": rows["copy_group"].count(), "groups": rows["copy_group"].nunique()},
            "rated_before_split": settings.split.rate_first and rated_dimensions(rated, settings),
        }
        for remark in prepare.describe_split(summary):
            log.info(remark)
    shortfalls = rows[rows["reason"] == "city_too_small"].groupby("city")["detail"].first().to_dict()
    return _Part(prepared.images.merge(prepared.signatures), cities, _count_fates(rows), shortfalls)


def _top_up(
    rated: pd.DataFrame,
    votes: pd.DataFrame,
    settings: PhotoSettings,
    model: Deployed,
    seen: pd.DataFrame,
    root: Path,
    force: bool,
) -> _Part:
    """Repeats stay until the photos are rated, since new photos are compared with them."""
    met_as = seen.dropna(subset="met_as").groupby("sha256")["met_as"].first()
    any_number = settings.model_copy(update={"minimums": Minimums.model_construct(train=0, val=0, test=0)})
    prepared = prepare_population(rated, votes, any_number, TopUp(model.ledger, met_as))
    new = ~prepared.images["sha256"].isin(met_as.index)
    images = prepared.images[new].merge(prepared.signatures)
    if settings.split.method == "spatial":
        in_space = images["city"].isin(model.ledger.areas["city"])
        _check_positions(images[in_space & images["lat"].isna()], force)
    if new.any():
        facts = _facts(prepared, rated, votes, settings)
        # A top-up may be one photo, so counts and variety go unchecked. A repeat's side is already settled.
        sides = prepared.images.assign(partition=prepared.images["partition"].where(new, REPEAT))
        leaks = {"split_leakage": leakage(sides, settings), "photo_leakage": facts["photo_leakage"][new]}
        _gate(leaks | {name: facts[name] for name in ("photos", "photo_accounts")}, root)
    rows = prepared.manifest
    rows = rows.assign(partition=rows["partition"].mask(rows["sha256"].isin(met_as.index), REPEAT))
    cities = sorted(set(images.loc[images["partition"] == "train", "city"]))
    return _Part(images, cities, _count_fates(rows), {})


def _check_positions(unplaced: pd.DataFrame, force: bool) -> None:
    for city, ids in unplaced.groupby("city")["image_id"]:
        risk = (
            f"{city} is split in space, and {len(ids):,} of its new photos, such as image {ids.iloc[0]}, "
            "have no position, so they may lie in the areas that it holds out."
        )
        if not force:
            raise UserError(f"{risk} Give their lat and lon, or add --force to split them at random.")
        log.info(f"{risk} They are split at random.")


def _facts(
    prepared: Prepared, rated: pd.DataFrame, votes: pd.DataFrame, settings: PhotoSettings
) -> dict[str, pd.DataFrame]:
    cities = prepared.images["city"].unique().tolist()
    return gather_facts(prepared.images, prepared.votes, prepared.manifest, rated, votes, cities, settings)


def _gate(facts: dict[str, pd.DataFrame], root: Path) -> None:
    # Its receipt is deleted unread.
    with _inside(root):
        pass_gate("lifelong", facts, synthetic=False)


def _count_fates(manifest: pd.DataFrame) -> dict[str, dict[str, int]]:
    fates = manifest["partition"].fillna(manifest["reason"]).groupby(manifest["city"].fillna("(no city)"))
    return {str(city): own.value_counts().to_dict() for city, own in fates}


def _between(votes: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    return votes[votes["left"].isin(images["image_id"]) & votes["right"].isin(images["image_id"])]


def _resolved(paths: pd.Series, folder: Path) -> pd.Series:
    return paths.map(lambda path: str((folder / path).resolve()), na_action="ignore").astype("str")


def _as_file(data: Rows, folder: Path, reading: Reading) -> Path:
    if isinstance(data, Path):
        if not data.exists():
            raise UserError(f"{data} does not exist.")
        return data.resolve()
    table = open_table(data).read_with(reading)
    # A file without cities is named for its folder, and a DataFrame has none.
    table.require(*SPELLINGS["city"])
    column = table.require(*PATH)
    cells = table.cells.assign(**{column: _resolved(table.text(column), Path())})
    write_parquet(folder / "manifest.parquet", cells)
    return folder / "manifest.parquet"


def _for_source(settings: PhotoSettings, source: Path, model: Deployed, scale: Scale | None) -> PhotoSettings:
    """Only the model's dimensions that the data has. Ratings from votes have a scale of their own."""
    if scale and not scale[0] < scale[1]:
        raise UserError(f"--scale takes the lowest and then the highest, not {scale[0]:g} and {scale[1]:g}.")
    collection, facts, bounds = read_collection(source, Wanted.by(settings)), model.facts, {}
    for note in collection.notes:
        log.info(note)
    if len(collection.votes):
        log.info(f"{describe_votes(screen_votes(collection))}.")
    scales = {name: (low, high) for name, (low, high) in facts["bounds"].items() if name in collection.scored}
    kept = pd.DataFrame(model.sample.labels.numpy(), columns=facts["dimensions"], dtype=float)
    kept = pd.DataFrame({name: low + (high - low) * kept[name] for name, (low, high) in scales.items()})
    rescaled = (
        Intake(scale=scale).to_rescale(collection.images, kept, scales, source) if scale and scales else []
    )
    for name, own in facts["bounds"].items():
        if name in scales:
            bounds[name] = scale if scale and name in rescaled else scales[name]
            _check_scores(collection.images, name, bounds[name], None if scale else kept[name])
        elif name in collection.dimensions:
            bounds[name] = (own[0], own[1]) if name in facts["rated"] else RATING_BOUNDS
    if not bounds:
        raise UserError(f"The data has no scores or votes for any of: {', '.join(facts['dimensions'])}.")
    return settings.model_copy(update={"source": str(source), "bounds": bounds, "exact_counts": {}})


def _check_scores(images: pd.DataFrame, name: str, scale: Scale, kept: pd.Series | None) -> None:
    """Ratings of 1 to 5 fit inside a scale of 10, and would teach that the whole city is dreadful."""
    low, high = scale
    if kept is not None:
        for city, scores in images.groupby("city")[name]:
            require_scale(scores, scale, kept, f"The {name} scores of {city}", "the model's")
    if len(outside := images[(images[name] < low) | (images[name] > high)]):
        image_id, score = outside.iloc[0][["image_id", name]]
        raise UserError(
            f"Image {image_id} has a {name} score of {score:g}, outside the scale of {low:g} to {high:g}. "
            f"Give the right scale with --scale LOWEST HIGHEST, or --range {name}={low:g}..{high:g} if such "
            "a value stands for no score."
        )


@dataclass(frozen=True)
class _Lesson:
    model: Path
    dataset: Dataset
    photos: dict[str, Photo]
    compute: Compute

    def examples(self, partition: str, cities: list[str]) -> Examples:
        rows = self.dataset.rows(partition)
        return labelled(rows[rows["city"].isin(cities)], self.dataset.dimensions, self.photos)

    def __call__(self, out: Path) -> Deployed:
        # A learner is rebuilt from disk for every city, as in the pipeline.
        for city in self.dataset.cities:
            known, turn = (
                Deployed.load(out if out.exists() else self.model),
                turn_of(self.dataset, city, self.photos),
            )
            stream.absorb(known.learner, turn, known.facts["seed"], self.compute)
            facts = known.facts | {"synthetic": known.facts["synthetic"] or self.dataset.synthetic}
            sample = validation_sample(known.sample + turn.validation)
            taught = Deployed.of(known.learner, sample, facts, self.compute)
            taught.save(out)
        return taught
