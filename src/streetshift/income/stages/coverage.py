"""Whether the imagery covers enough settlements (FCUs) to classify them. Income is no substitute label."""

import pandas as pd

from streetshift.datasets.provenance import synthetic_mark
from streetshift.income import paths
from streetshift.income.data.dataset import Joined
from streetshift.runtime.files import write_json
from streetshift.settings.income import Coverage, IncomeSettings


def run() -> None:
    write_json(paths.COVERAGE, coverage(Joined.load(), IncomeSettings.load()))


def coverage(joined: Joined, settings: IncomeSettings) -> dict[str, object]:
    """The verdict in the primary window, with the criteria behind it."""
    window, images_per_tract = settings.windows[0], settings.partition.images_per_tract
    result: dict[str, object] = {"status": "not_applicable", "reason": "There are no settlement boundaries."}
    if joined.has_settlement_boundaries:
        result = settlement_coverage(joined, window, settings.coverage, images_per_tract)
    criteria = {"window": window, "images_per_tract": images_per_tract, **settings.coverage.model_dump()}
    return {**synthetic_mark(joined.synthetic), **result, "criteria": criteria}


def settlement_coverage(
    joined: Joined, window: str, criteria: Coverage, images_per_tract: int
) -> dict[str, object]:
    """Counts for each area, and the verdict: transfer needs every area to meet every criterion."""
    timely, area_of_image = joined.images_in(window), joined.image_areas()
    minimums = {
        "covered_settlements": criteria.min_settlements,
        "sequences_in_covered_settlements": criteria.min_sequences,
        "other_covered_tracts": criteria.min_other_tracts,
    }
    areas, shortfalls = {}, []
    for area in sorted(joined.tracts["area"].unique()):
        own = joined.settlements.loc[joined.settlements["area"] == area, "settlement_id"]
        images = joined.images[timely & (area_of_image == area)]
        areas[area] = counts = _counts(images, own, criteria.images_per_settlement, images_per_tract)
        shortfalls += [
            f"{area} has {counts[name]} {name.replace('_', ' ')}; {needed} are needed."
            for name, needed in minimums.items()
            if counts[name] < needed
        ]
    verdict = (
        {"status": "not_estimable", "reason": " ".join(shortfalls)} if shortfalls else {"status": "feasible"}
    )
    return {**verdict, "areas": areas}


def _counts(
    images: pd.DataFrame, settlements: pd.Series, images_per_settlement: int, images_per_tract: int
) -> dict[str, int]:
    """A settlement that straddles two areas counts in one of them only."""
    inside = images[images["settlement_id"].isin(settlements)]
    covered = inside[inside.groupby("settlement_id")["image_id"].transform("size") >= images_per_settlement]
    # A tract with any image in a settlement is no clean example of the other class.
    elsewhere = images[~images["tract_id"].isin(images.dropna(subset="settlement_id")["tract_id"])]
    return {
        "settlements": len(settlements),
        "images": len(images),
        "images_in_settlements": len(inside),
        "settlements_with_images": inside["settlement_id"].nunique(),
        "covered_settlements": covered["settlement_id"].nunique(),
        "sequences_in_covered_settlements": covered["sequence_id"].nunique(),
        "other_covered_tracts": int((elsewhere["tract_id"].value_counts() >= images_per_tract).sum()),
    }
