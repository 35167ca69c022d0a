"""From images to one observation a tract, with training, validation and test kept apart.

Whole tracts are assigned first. Images that tie a tract to held-out images are then excluded, and only
then are images counted and averaged: so no tract's features hold an image that crosses the split.
"""

from collections.abc import Collection
from functools import partial

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.errors import UserError
from streetshift.income import paths
from streetshift.income.data.dataset import (
    PARTITIONS,
    TEST,
    TRAIN,
    VALIDATION,
    Joined,
    Plan,
    Split,
    save_splits,
)
from streetshift.runtime.files import write_csv
from streetshift.runtime.progress import track
from streetshift.settings.income import IncomeSettings, Partition, Scale
from streetshift.spatial.partition import HELD_OUT, IN_BUFFER, SHARED, split_spatially
from streetshift.spatial.sphere import unit_vectors, within_distance
from streetshift.tables.names import matching
from streetshift.tables.preprocessing import fit_preprocessing

OUTSIDE_WINDOW = "outside_window"
TOO_FEW_IMAGES = "too_few_images"
TOO_FEW_LEFT = "too_few_images_after_exclusions"
NO_OUTCOME = "outcome_missing"
NOT_ESTIMABLE = "area_not_estimable"


def run() -> None:
    joined = Joined.load()
    splits, fates = prepare(joined, IncomeSettings.load())
    save_splits(splits)
    write_csv(paths.FATES, fates.assign(**synthetic_mark(joined.synthetic)))


def prepare(joined: Joined, settings: IncomeSettings) -> tuple[list[Split], pd.DataFrame]:
    """A split for each analysis and source area, and how many tracts and images met each fate in them."""
    if settings.scale == "log1p":
        _refuse_negative_outcomes(joined.outcomes)
    counts = _count_columns(joined.features, settings.features.counts)
    # Each sensitivity changes one thing: the outcome or the window.
    primary = settings.outcomes[0], settings.windows[0]
    analyses = [(outcome, primary[1]) for outcome in settings.outcomes]
    analyses += [(primary[0], window) for window in settings.windows[1:]]
    plans = [(*analysis, area) for analysis in analyses for area in sorted(joined.tracts["area"].unique())]
    split = partial(make_split, joined, scale=settings.scale, counts=counts, rules=settings.partition)
    splits = [
        split(outcome=outcome, window=window, source=source, primary=(outcome, window) == primary)
        for outcome, window, source in track(plans, "Partitioning", len(plans))
    ]
    return splits, pd.concat(_count_fates(split, joined) for split in splits)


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
    tracts["observed"] = joined.outcome(outcome)["value"]
    eligible = joined.images_in(window)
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
    plan = Plan(
        outcome, window, source, primary, scale, joined.synthetic, targets, reasons, preprocessing, declared
    )
    image_fates = images[["image_id"]].assign(fate=fates)
    return Split(plan, tracts.reset_index(), image_fates, features.reset_index(drop=True))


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


def _refuse_negative_outcomes(outcomes: pd.DataFrame) -> None:
    for row in outcomes[outcomes["value"] < 0].head(1).itertuples():
        raise UserError(
            f"{row.outcome} is {row.value:g} in tract {row.tract_id}, and log1p needs zero or more. "
            "If that is a code for no value, set income.source.ranges; if not, set income.scale to linear."
        )


def _count_columns(features: pd.DataFrame, declared: tuple[str, ...] | str) -> list[str]:
    if declared != "all" and (unknown := [name for name in declared if not matching([name], features)]):
        raise UserError(f"income.features.counts: {unknown[0]} is not one of the features.")
    counts = matching(features if declared == "all" else declared, features)
    for name in counts:
        if (features[name] < 0).any():
            raise UserError(f"income.features.counts: {name} has negative values, so it is not a count.")
    return counts


def _count_fates(split: Split, joined: Joined) -> pd.DataFrame:
    rows = {"tracts": split.tracts, "images": split.images.assign(area=joined.image_areas())}
    counts = pd.DataFrame({name: table.groupby(["area", "fate"]).size() for name, table in rows.items()})
    counts = counts.fillna(0).astype(int).sort_index().reset_index()
    plan = {"outcome": split.plan.outcome, "window": split.plan.window, "source": split.plan.source}
    return pd.DataFrame({**plan, **counts})
