"""Teaching a saved lifelong model more cities, with the earlier cities' photos gone."""

import io
import tempfile
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong import stream
from streetshift.lifelong.checkpoint import saved_settings
from streetshift.lifelong.data.layout import SPLIT_SUMMARY
from streetshift.lifelong.data.ratings import RATING_BOUNDS
from streetshift.lifelong.dataset import Dataset
from streetshift.lifelong.deployed import Deployed, validation_sample
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.fitting import turn_of
from streetshift.lifelong.stages import gate, prepare, rate
from streetshift.project.files import add_missing_files
from streetshift.project.params import write_params
from streetshift.runtime.files import atomic, read_json, write_parquet
from streetshift.runtime.jobs import run_jobs
from streetshift.settings.base import PARAMS
from streetshift.settings.compute import Compute
from streetshift.settings.photos import PhotoSettings
from streetshift.sources.perception.collection import Wanted
from streetshift.sources.perception.formats import read_collection
from streetshift.use.rows import Rows, as_path, check_new, open_table
from streetshift.use.score import AUTOMATIC

Scale = tuple[float, float]


def absorb(
    data: Rows, model: str | Path, out: str | Path, compute: Compute = AUTOMATIC, scale: Scale | None = None
) -> pd.DataFrame:
    """Write the taught model to `out`, and return each city's Spearman `before` and `after`.

    `data` is a manifest with scores, or any source of photos and votes that `init` reads.
    `scale` is the lowest and highest possible score, if the scores are not on the model's scale.
    """
    model, out = Path(model), Path(out)
    check_new(out)
    before = Deployed.load(model)
    saved_settings(PhotoSettings, before.facts["photos"], model)
    dataset = _prepare(as_path(data), before.facts, scale)
    if scale is None:
        _require_like_scale(dataset, before)
    if known := [city for city in dataset.cities if city in before.learner.cities]:
        raise UserError(f"{model} has already learnt {known[0]}. Give new photos another city name.")
    embedded = Embedder(before.learner.encoding(before.learner.recipe), compute).photos(dataset.images)
    # As a job, it runs on one thread as the pipeline's fits do, and so gives the very same model.
    lesson = _Lesson(model, dataset, {photo.sha256: photo for photo in embedded}, compute)
    with atomic(out) as draft:
        (after,) = run_jobs(lesson, [draft], "Learning", workers=1)
    earlier = replace(after, sample_scores=stream.predict(before.learner, after.sample.photos, compute))
    return earlier.by_city.rename(columns={"spearman": "before"}).assign(after=after.by_city["spearman"])


def _require_like_scale(dataset: Dataset, model: Deployed) -> None:
    """Scores out of 10 fit inside a scale of 50, and would teach that the whole city is dreadful."""
    known = pd.DataFrame(model.sample.labels.numpy(), columns=dataset.dimensions)
    typical = dataset.images[dataset.dimensions].median()
    for name in known.columns[(typical < known.quantile(0.05)) | (typical > known.quantile(0.95))]:
        low, high = model.facts["bounds"][name]
        raise UserError(
            f"The typical {name} score is more extreme than 95% of those that the model has kept, on its "
            f"scale of {low:g} to {high:g}. "
            "Say what scale the new scores are on, with --scale LOWEST HIGHEST."
        )


def _prepare(data: Rows, facts: dict[str, Any], scale: Scale | None) -> Dataset:
    """Rate, split and gate the data in a scratch project, by the settings that the model was trained with."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        add_missing_files(root)
        write_params(root / PARAMS, {"photos": _settings(_as_file(data, root), facts, scale)})
        # The stages' own report points to files that are about to be deleted.
        try:
            with chdir(root), redirect_stdout(io.StringIO()) as report:
                for stage in (rate, prepare, gate):
                    stage.run()
                dataset, fates = Dataset.load(), read_json(SPLIT_SUMMARY)["cities"]
        except UserError:
            print(report.getvalue(), end="")
            raise
        paths = [str((root / path).resolve()) for path in dataset.images["path"]]
    for city, counts in fates.items():
        print(f"{city}: {', '.join(f'{count:,} {fate}' for fate, count in counts.items())}")
    unlabelled = dict.fromkeys(set(facts["dimensions"]) - set(dataset.dimensions), float("nan"))
    return replace(
        dataset, images=dataset.images.assign(path=paths, **unlabelled), dimensions=facts["dimensions"]
    )


def _as_file(data: Rows, folder: Path) -> Path:
    if isinstance(data, Path):
        if not data.exists():
            raise UserError(f"{data} does not exist.")
        return data.resolve()
    table = open_table(data)
    column = table.require("path")
    paths = table.text(column).map(lambda path: str(Path(path).resolve()), na_action="ignore")
    write_parquet(folder / "manifest.parquet", table.cells.assign(**{column: paths}))
    return folder / "manifest.parquet"


def _settings(source: Path, facts: dict[str, Any], scale: Scale | None) -> dict[str, Any]:
    """Only the model's dimensions that the data has. Ratings from votes have a scale of their own."""
    collection = read_collection(source, Wanted.by(PhotoSettings(**facts["photos"])))
    bounds = {}
    for name, own in facts["bounds"].items():
        if name in collection.scored:
            bounds[name] = list(scale or own)
        elif name in collection.dimensions:
            bounds[name] = own if name in facts["rated"] else list(RATING_BOUNDS)
    if not bounds:
        raise UserError(f"The data has no scores or votes for any of: {', '.join(facts['dimensions'])}.")
    return {**facts["photos"], "source": str(source), "bounds": bounds}


@dataclass(frozen=True)
class _Lesson:
    model: Path
    dataset: Dataset
    photos: dict[str, Any]
    compute: Compute

    def __call__(self, out: Path) -> Deployed:
        # A learner is rebuilt from disk for every city, as in the pipeline.
        for city in self.dataset.cities:
            known, turn = (
                Deployed.load(out if out.exists() else self.model),
                turn_of(self.dataset, city, self.photos),
            )
            stream.absorb(known.learner, turn, known.facts["seed"], self.compute)
            facts = known.facts | {"synthetic": known.facts["synthetic"] or self.dataset.synthetic}
            taught = Deployed.of(
                known.learner, known.sample + validation_sample(turn.validation), facts, self.compute
            )
            taught.save(out)
        return taught
