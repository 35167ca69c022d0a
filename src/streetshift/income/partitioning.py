"""From images to one observation a tract, with training, validation and test kept apart.

Whole tracts are assigned first. Images that tie a tract to held-out images are then excluded, and only
then are images counted and averaged: so no tract's features hold an image that crosses the split.
"""

from collections.abc import Collection

import pandas as pd

from streetshift.features.preprocessing import fit_preprocessing
from streetshift.income.joined import Joined
from streetshift.income.splits import PARTITIONS, TEST, TRAIN, VALIDATION, Plan, Split
from streetshift.income.windows import in_window
from streetshift.settings.income import Partition, Scale
from streetshift.spatial.partition import HELD_OUT, IN_BUFFER, SHARED, split_spatially
from streetshift.spatial.sphere import unit_vectors, within_distance

OUTSIDE_WINDOW = "outside_window"
TOO_FEW_IMAGES = "too_few_images"
TOO_FEW_LEFT = "too_few_images_after_exclusions"
NO_OUTCOME = "outcome_missing"
NOT_ESTIMABLE = "area_not_estimable"


def make_split(
    joined: Joined,
    *,
    outcome: str,
    window: str,
    source: str,
    primary: bool,
    scale: Scale,
    counts: Collection[str],
    rules: Partition,
) -> Split:
    images = joined.images
    tracts = joined.tracts.drop(columns="wkb").set_index("tract_id")
    tracts["observed"] = joined.outcomes[joined.outcomes["outcome"] == outcome].set_index("tract_id")["value"]
    eligible = in_window(images["year"], window)
    tracts["fate"] = _assign_tracts(tracts, images, eligible, source, rules)
    fates = images["tract_id"].map(tracts["fate"]).astype("str").where(eligible, OUTSIDE_WINDOW)

    # Validation chooses the model, so it too is kept from the target; training is kept from both.
    for partition, held_out in ((VALIDATION, [TEST]), (TRAIN, [VALIDATION, TEST])):
        fates.update(_exclusions(images[fates == partition], images[fates.isin(held_out)], rules.buffer_m))
        left = _image_counts(tracts, images[fates == partition])
        thinned = (tracts["fate"] == partition) & (left < rules.images_per_tract)
        tracts.loc[thinned, "fate"] = TOO_FEW_LEFT
        fates[(fates == partition) & images["tract_id"].isin(tracts.index[thinned])] = TOO_FEW_LEFT

    others = sorted(set(tracts["area"]) - {source})
    reasons = {area: reason for area in others if (reason := _shortfall(tracts, source, area, rules))}
    unscored = (tracts["fate"] == TEST) & tracts["area"].isin(list(reasons))
    tracts.loc[unscored, "fate"] = NOT_ESTIMABLE
    fates[(fates == TEST) & images["tract_id"].isin(tracts.index[unscored])] = NOT_ESTIMABLE

    used = fates.isin(PARTITIONS)
    tracts["images"] = _image_counts(tracts, images[used])
    features = (
        joined.features[used].astype(float).groupby(images["tract_id"][used]).mean().reindex(tracts.index)
    )
    targets = [area for area in others if area not in reasons]
    preprocessing = fit_preprocessing(features[tracts["fate"] == TRAIN], counts) if targets else {}
    declared = joined.ranges.get(outcome, (None, None))
    return Split(
        Plan(
            outcome,
            window,
            source,
            primary,
            scale,
            joined.synthetic,
            targets,
            reasons,
            preprocessing,
            declared,
        ),
        tracts.reset_index(),
        images[["image_id"]].assign(fate=fates),
        features.reset_index(drop=True),
    )


def _image_counts(tracts: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    return images["tract_id"].value_counts().reindex(tracts.index, fill_value=0)


def _assign_tracts(
    tracts: pd.DataFrame, images: pd.DataFrame, eligible: pd.Series, source: str, rules: Partition
) -> pd.Series:
    """A target tract without an outcome is still predicted, for the map; it is never scored."""
    in_source = tracts["area"] == source
    fates = pd.Series(TEST, index=tracts.index).mask(in_source, TRAIN)
    # The columns depend on neither window nor outcome, so a sensitivity does not move the validation area.
    imaged = _image_counts(tracts, images) >= rules.images_per_tract
    candidates = tracts.loc[in_source & imaged, ["lat", "lon"]].assign(city=source)
    # No buffer here: it is measured between images, which may lie far from their tract's centroid.
    columns = split_spatially(candidates, rules.side, rules.validation_share, 0, rules.column_m)
    fates[candidates.index[columns == HELD_OUT]] = VALIDATION
    fates[in_source & tracts["observed"].isna()] = NO_OUTCOME
    fates[_image_counts(tracts, images[eligible]) < rules.images_per_tract] = TOO_FEW_IMAGES
    return fates


def _exclusions(images: pd.DataFrame, held_out: pd.DataFrame, buffer_m: float) -> pd.Series:
    """The reason, for each image that is too closely tied to a held-out one."""
    points, others = (unit_vectors(rows["lat"], rows["lon"]) for rows in (images, held_out))
    reasons = pd.Series(index=images.index, dtype="str")
    reasons[within_distance(points, others, buffer_m)] = IN_BUFFER
    for column in images.columns.intersection(list(SHARED)):
        reasons[images[column].isin(held_out[column].dropna().unique())] = SHARED[column]
    return reasons.dropna()


def _shortfall(tracts: pd.DataFrame, source: str, target: str, rules: Partition) -> str | None:
    labelled = tracts[tracts["observed"].notna()]
    for area, partition, role, needed in (
        (source, TRAIN, "training", rules.min_training_tracts),
        (source, VALIDATION, "validation", rules.min_held_out_tracts),
        (target, TEST, "test", rules.min_held_out_tracts),
    ):
        found = int(((labelled["area"] == area) & (labelled["fate"] == partition)).sum())
        if found < needed:
            return (
                f"{area} has {found} {role} tracts with an outcome and at least "
                f"{rules.images_per_tract} eligible images; {needed} are needed."
            )
    return None
