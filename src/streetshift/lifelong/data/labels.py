"""Every image of a collection with its scores, given or rated, on their own scale."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetshift.errors import UserError
from streetshift.lifelong.data.ratings import RATING_BOUNDS, rate_votes
from streetshift.settings.photos import Ratings
from streetshift.sources.perception.collection import Collection


def screen_votes(collection: Collection) -> pd.DataFrame:
    """The votes, with those that name an image outside the collection marked as junk."""
    votes, ids = collection.votes, pd.Index(collection.images["image_id"])
    known = (ids.get_indexer(votes["left"]) >= 0) & (ids.get_indexer(votes["right"]) >= 0)
    return votes.assign(reason=votes["reason"].mask(votes["reason"].isna() & ~known, "unknown_image"))


def label_images(collection: Collection, usable_votes: pd.DataFrame, settings: Ratings) -> pd.DataFrame:
    """Scores that the source gives stand; dimensions that have only votes are rated."""
    collection = collection.in_id_order()
    votes = usable_votes[usable_votes["dimension"].isin(collection.only_voted)]
    if votes.empty:
        return collection.images
    rated = rate_votes(votes, settings, _pools_of_cities(votes, collection.images))
    # A long unbeaten run can carry a rating past the scale. Such a rating is at its end, and not an error.
    scores = list(votes["dimension"].unique())
    rated[scores] = rated[scores].clip(*RATING_BOUNDS)
    return collection.images.join(rated, on="image_id")


def _pools_of_cities(votes: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """For each vote, its group of cities that votes connect."""
    city, cities = pd.factorize(images["city"], use_na_sentinel=False)
    ids = pd.Index(images["image_id"])
    left, right = (city[ids.get_indexer(votes[side])] for side in ("left", "right"))
    links = coo_array((np.ones(len(votes)), (left, right)), shape=(len(cities), len(cities)))
    return pd.Series(connected_components(links, directed=False)[1][left], index=votes.index)


def add_indicator(images: pd.DataFrame, indicator: str | Mapping[str, float] | None) -> pd.DataFrame:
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


def check_labels(images: pd.DataFrame, bounds: Mapping[str, tuple[float, float]]) -> None:
    for dimension in bounds:
        if dimension not in images or images[dimension].isna().all():
            raise UserError(
                f"No image has a score for {dimension!r}. Remove it from photos.bounds, lower "
                "photos.ratings.min_votes, or `streetshift ingest` data that has it."
            )
        check_within_bounds(images, dimension, bounds[dimension])


def check_within_bounds(images: pd.DataFrame, dimension: str, bounds: tuple[float, float]) -> None:
    low, high = bounds
    outside = images[(images[dimension] < low) | (images[dimension] > high)]
    if len(outside):
        image_id, score = outside.iloc[0][["image_id", dimension]]
        raise UserError(
            f"{len(outside):,} scores lie outside photos.bounds.{dimension} = [{low:g}, {high:g}], "
            f"such as {score:g} for image {image_id}. Correct them, or widen the bounds."
        )
