"""Paired, repeated spatial folds: is the analytic learner really better than the probe?

One test split is too noisy to say. Only training and validation photos take part, so the answer
may be used to choose settings.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.evaluation.bootstrap import cluster_interval
from streetshift.gates.receipt import require_passed
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.methods.analytic import Analytic
from streetshift.lifelong.methods.base import Recipe, recipe_for
from streetshift.lifelong.methods.probe import Probe
from streetshift.lifelong.paths import METRICS
from streetshift.runtime.files import write_csv
from streetshift.runtime.hashing import derive_seed
from streetshift.runtime.jobs import run_jobs
from streetshift.runtime.progress import log
from streetshift.settings.compute import Compute
from streetshift.settings.lifelong import Folds, LifelongSettings
from streetshift.spatial.sphere import block_numbers
from streetshift.vision.embedding import Embedder, with_precision_settled

BASELINE = "probe"
_RESAMPLES = 2000


def run() -> None:
    require_passed("lifelong")
    settings, dataset = LifelongSettings.load(), PhotoDataset.load()
    recipes = contenders(recipe_for("probe", settings), recipe_for("analytic", settings))
    table = compare(recipes, dataset, settings.folds, Compute.load())
    write_csv(METRICS / "folds.csv", table)
    log.info(table.round(3).to_string(index=False))


def compare(
    recipes: dict[str, Recipe[Any]], dataset: PhotoDataset, folds: Folds, compute: Compute
) -> pd.DataFrame:
    """For each recipe: Spearman, worst city, and the gain over the probe with a 95% interval."""
    images = pd.concat([dataset.rows("train"), dataset.rows("val")], ignore_index=True)
    if "copy_group" in images:
        # Copies of a photo can lie in different blocks, and would be scored by a fit on each other.
        groups = images["copy_group"]
        images = images[groups.isna() | ~groups.duplicated()].reset_index(drop=True)
    images["block"] = block_numbers(images, folds.block_m)
    validator = _CrossValidator(dataset, images, folds, with_precision_settled(compute))
    for recipe in recipes.values():
        validator.embedder(recipe).photos(images)
    results = run_jobs(validator, recipes.values(), "Cross-validating", compute)
    terms = dict(zip(recipes, results, strict=True))
    rows = [{"learner": name, **_summarise(terms[name], terms[BASELINE], images)} for name in recipes]
    return pd.DataFrame(rows).assign(**synthetic_mark(dataset.synthetic))


def contenders(probe: Recipe[Any], analytic: Recipe[Any]) -> dict[str, Recipe[Any]]:
    """Both learners, and the analytic one with each option in turn switched the other way."""
    options = analytic.options
    changes = {"blending": 0 if options.blending else 0.25, "mirror": not options.mirror}
    varied = {
        f"analytic with {name}={value}".lower(): replace(
            analytic, options=options.model_copy(update={name: value})
        )
        for name, value in changes.items()
    }
    return {BASELINE: probe, "analytic": analytic, **varied}


def deal(images: pd.DataFrame, count: int, repeat: int) -> pd.Series:
    """Each city's blocks, shuffled and dealt to `count` folds in turn."""
    lots = images["block"].map(lambda block: derive_seed("folds", repeat, block))
    return lots.groupby(images["city"]).rank(method="dense").astype(int) % count


def spearman_terms(scores: pd.DataFrame, labels: pd.DataFrame, cities: pd.Series) -> pd.Series:
    """Each photo's part of its city's Spearman, averaged over dimensions. A city's parts sum to it."""

    def unit_ranks(values: pd.DataFrame) -> pd.DataFrame:
        ranks = values.where(labels.notna()).groupby(cities).rank()
        centred = ranks - ranks.groupby(cities).transform("mean")
        return centred / (centred**2).groupby(cities).transform("sum") ** 0.5

    label_ranks = unit_ranks(labels)
    rankable = label_ranks.notna().groupby(cities).transform("any").sum(axis=1)
    return (unit_ranks(scores) * label_ranks).sum(axis=1) / rankable


def _summarise(terms: pd.Series, baseline: pd.Series, images: pd.DataFrame) -> dict[str, float]:
    by_city = terms.groupby(images["city"]).sum(min_count=1)
    weights = 1 / images.groupby("city")["block"].transform("size")
    parts = pd.DataFrame({"gain": terms - baseline, "weight": weights}).dropna()
    totals = parts.groupby(images["block"]).sum().to_numpy()
    gain = cluster_interval(totals, lambda sums: sums[:, 0] / sums[:, 1], _RESAMPLES, derive_seed("gain"))
    return {
        "spearman": by_city.mean(),
        "worst_city": by_city.min(),
        "gain": gain["mean"],
        "gain_low": gain["low"],
        "gain_high": gain["high"],
    }


@dataclass(frozen=True)
class _CrossValidator:
    dataset: PhotoDataset
    images: pd.DataFrame
    folds: Folds
    compute: Compute

    def learner(self, recipe: Recipe[Any]) -> Probe[Any]:
        return (Probe if recipe.method == BASELINE else Analytic)(recipe, len(self.dataset.dimensions))

    def embedder(self, recipe: Recipe[Any]) -> Embedder:
        return Embedder(recipe.encoding, self.compute)

    def __call__(self, recipe: Recipe[Any]) -> pd.Series:
        """Each photo's term of its city's Spearman, averaged over the repeats."""
        features = self.learner(recipe).features(self.embedder(recipe).photos(self.images))
        repeats = [self._repeat(recipe, features, repeat) for repeat in range(self.folds.repeats)]
        return pd.concat(repeats, axis=1).mean(axis=1)

    def _repeat(self, recipe: Recipe[Any], features: Tensor, repeat: int) -> pd.Series:
        images, labels = self.images, self.images[self.dataset.dimensions]
        targets = torch.tensor(labels.to_numpy(dtype="float32"))
        scores = labels * np.nan
        folds = deal(images, self.folds.count, repeat)
        if folds.nunique() < 2:
            raise UserError("Every city lies within one block. Lower lifelong.folds.block_m.")
        for fold, held_out in images.groupby(folds).groups.items():
            learner = self.learner(recipe)
            for city, rows in images[folds != fold].groupby("city").groups.items():
                learner.add_city(city)
                learner.remember(features[rows.tolist()], targets[rows.tolist()])
            learner.refit()
            scores.loc[held_out] = learner.scores(features[held_out.tolist()]).numpy()
        return spearman_terms(scores, labels, images["city"])
