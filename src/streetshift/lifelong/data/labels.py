"""Every image of a collection with its scores, given or rated, on their own scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.datasets.surveys.collection import Collection, dimension_name, sd_column
from streetshift.datasets.surveys.questions import given_column
from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import (
    RATING_BOUNDS,
    count_junk,
    describe_votes,
    rate_votes,
    votes_column,
)
from streetshift.lifelong.paths import PARTITIONS, VOTE_FIELDS
from streetshift.settings.columns import EVERY_COLUMN, Range, Reading
from streetshift.settings.photos import PhotoSettings, Ratings
from streetshift.tables.ranges import Scale, usual_scale

# Means of ratings, and ratings from votes, stay well inside their scale.
_FILLED = 0.25


@dataclass(frozen=True)
class Rated:
    # Every source row.
    images: pd.DataFrame
    # The usable votes, as VOTE_FIELDS.
    votes: pd.DataFrame
    # Every vote of the source, with a `reason` where it is junk.
    screened: pd.DataFrame
    # Where each dimension's scores come from, and how many there are.
    summary: dict[str, Any]


def rate(collection: Collection, settings: PhotoSettings) -> Rated:
    """Scores that the source gives stand; dimensions that have only votes are rated."""
    images, screened = collection.in_id_order().images.reset_index(drop=True), _screen_votes(collection)
    votes = screened.loc[screened["reason"].isna(), VOTE_FIELDS].reset_index(drop=True)
    if len(to_rate := votes[votes["dimension"].isin(collection.only_voted)]):
        images = images.join(rate_images(images, to_rate, settings.ratings), on="image_id")
    images = _with_indicator(images, settings.indicator)

    dimensions = {}
    for name, bounds in settings.bounds.items():
        if name not in images or images[name].isna().all():
            among = f" (the data has {describe_votes(screened)})" if len(screened) else ""
            raise UserError(
                f"No image has a score for {name!r}{among}. Remove it from photos.bounds, lower "
                "photos.ratings.min_votes, or `streetshift ingest` data that has it."
            )
        check_within_bounds(images, name, bounds)
        dimensions[name] = {
            "scores_from": "source" if name in collection.scored else settings.ratings.method,
            "votes": int((votes["dimension"] == name).sum()),
            "scored": int(images[name].notna().sum()),
            "missing": int(images[name].isna().sum()),
        }
    mark = synthetic_mark(is_synthetic(images["city"].dropna().unique()))
    summary = mark | {"dimensions": dimensions, "junk_votes": count_junk(screened)}
    return Rated(images, votes, screened, summary)


def _screen_votes(collection: Collection) -> pd.DataFrame:
    """The votes, with those that name an image outside the collection marked as junk."""
    votes, ids = collection.votes, pd.Index(collection.images["image_id"])
    known = (ids.get_indexer(votes["left"]) >= 0) & (ids.get_indexer(votes["right"]) >= 0)
    return votes.assign(reason=votes["reason"].mask(votes["reason"].isna() & ~known, "unknown_image"))


def rate_images(
    images: pd.DataFrame, votes: pd.DataFrame, settings: Ratings, anchors: pd.DataFrame | None = None
) -> pd.DataFrame:
    """As `rate_votes`, within the scale.

    Votes fix ratings only up to a constant. `anchors`, other ratings of some of the images, settle it:
    in each group of cities that votes connect, those images keep their mean.
    """
    if votes.empty:
        return pd.DataFrame(index=pd.Index([], dtype="str"))
    pools = _pools_of_cities(votes, images)
    rated = rate_votes(votes, settings, votes["left"].map(pools))
    scores = list(votes["dimension"].unique())
    if anchors is not None:
        offsets = anchors.reindex(index=rated.index, columns=scores) - rated[scores]
        rated[scores] += offsets.groupby(pools.reindex(rated.index)).transform("mean").fillna(0)
    # A long unbeaten run can carry a rating past the scale. Such a rating is at its end, and not an error.
    rated[scores] = rated[scores].clip(*RATING_BOUNDS)
    return rated


def _pools_of_cities(votes: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """For each image id, its group of cities that votes connect."""
    city, cities = pd.factorize(images["city"], use_na_sentinel=False)
    ids = pd.Index(images["image_id"])
    left, right = (city[ids.get_indexer(votes[side])] for side in ("left", "right"))
    links = coo_array((np.ones(len(votes)), (left, right)), shape=(len(cities), len(cities)))
    return pd.Series(connected_components(links, directed=False)[1][city], index=ids)


def rated_dimensions(rated: pd.DataFrame, settings: PhotoSettings) -> list[str]:
    """Those whose scores come from votes, and not from the source."""
    return [
        name for name in settings.bounds if votes_column(name) in rated.columns.difference(settings.bounds)
    ]


def with_ratings(
    images: pd.DataFrame, which: pd.Series, ratings: pd.DataFrame, names: list[str]
) -> pd.DataFrame:
    """`images`, in which those rows have these ratings on the named dimensions, or else none."""
    columns = [*names, *map(sd_column, names)]
    replacements = ratings.reindex(index=images["image_id"], columns=columns).set_axis(images.index)
    return images.assign(**{name: images[name].mask(which, replacements[name]) for name in columns})


def rate_by_side(images: pd.DataFrame, votes: pd.DataFrame, settings: PhotoSettings) -> pd.DataFrame:
    """Rate the images of each `side` again, without the votes on any side that lies farther from training."""
    names = rated_dimensions(images, settings)
    votes, anchors = votes[votes["dimension"].isin(names)], None
    for depth, side in enumerate(PARTITIONS):
        unseen = images.loc[images["side"].isin(PARTITIONS[depth + 1 :]), "image_id"]
        allowed = votes[~votes["left"].isin(unseen) & ~votes["right"].isin(unseen)]
        ratings = rate_images(images, allowed, settings.ratings, anchors)
        images = with_ratings(images, images["side"] == side, ratings, names)
        if side == "train":
            anchors = ratings
    return images


def _with_indicator(images: pd.DataFrame, indicator: str | Mapping[str, float] | None) -> pd.DataFrame:
    """The `indicator` column as the setting asks: the source's own, one value a city, or none."""
    images = images.drop(columns="indicator_name")
    if indicator is None:
        return images.drop(columns="indicator")
    if not isinstance(indicator, str):
        if unknown := sorted(set(indicator) - set(images["city"].dropna())):
            raise UserError(f"photos.indicator names {unknown[0]!r}, which is not a city of the data.")
        return images.assign(indicator=images["city"].map(indicator).astype(float))
    if images["indicator"].isna().all():
        raise UserError(f"photos.indicator: the data has no {indicator!r}. `streetshift ingest` it again.")
    return images


def check_within_bounds(images: pd.DataFrame, dimension: str, bounds: Scale, remedy: str = "") -> None:
    """`remedy` replaces the advice that suits a project."""
    low, high = bounds
    if len(outside := images[(images[dimension] < low) | (images[dimension] > high)]):
        image_id, score = outside.iloc[0][["image_id", dimension]]
        remedy = remedy or f"Correct them, or widen photos.bounds.{dimension}."
        raise UserError(
            f"{len(outside):,} {dimension} scores lie outside the scale of {low:g} to {high:g}, such as "
            f"{score:g} for image {image_id}. {remedy}"
        )


def declared_range(reading: Reading, dimension: str) -> Range:
    names = {dimension, dimension_name(given_column(reading, dimension) or dimension)}
    own = (ends for name, ends in reading.ranges.items() if dimension_name(name) in names)
    return next(own, reading.ranges.get(EVERY_COLUMN, (None, None)))


def suggest_bounds(scores: pd.Series, declared: Range = (None, None)) -> Scale:
    """An end that is declared stands."""
    low, high = _suggested(float(scores.min()), float(scores.max()))
    return low if declared[0] is None else declared[0], high if declared[1] is None else declared[1]


def _suggested(lowest: float, highest: float) -> Scale:
    """A usual scale that the scores fill, or else round numbers with room for cities yet to come."""
    span = highest - lowest
    scale = (-1, 1) if -1 <= lowest < 0 and highest <= 1 else usual_scale([lowest, highest], _FILLED)
    if scale and span >= _FILLED * (scale[1] - scale[0]):
        return scale
    digits = -math.floor(math.log10(span / 2))
    step, room = 10.0**-digits, span / 4
    low_steps, high_steps = math.floor((lowest - room) / step), math.ceil((highest + room) / step)
    return round(low_steps * step, digits), round(high_steps * step, digits)
