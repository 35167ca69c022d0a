"""Make one split for each analysis and source area."""

import pandas as pd

from streetshift.errors import UserError
from streetshift.income.joined import Joined
from streetshift.income.outputs import METRICS, write_results
from streetshift.income.partitioning import make_split
from streetshift.income.splits import Split, save_splits
from streetshift.runtime.progress import track
from streetshift.settings.income import IncomeSettings
from streetshift.sources.names import matching


def run() -> None:
    settings, joined = IncomeSettings.load(), Joined.load()
    if settings.scale == "log1p":
        _refuse_negative_outcomes(joined.outcomes)
    counts = _count_columns(joined.features, settings.features.counts)
    # Each sensitivity changes one thing: the outcome or the window.
    primary = settings.outcomes[0], settings.windows[0]
    analyses = [(outcome, primary[1]) for outcome in settings.outcomes]
    analyses += [(primary[0], window) for window in settings.windows[1:]]
    plans = [(analysis, area) for analysis in analyses for area in sorted(joined.tracts["area"].unique())]
    splits = [
        make_split(
            joined,
            outcome=analysis[0],
            window=analysis[1],
            source=source,
            primary=analysis == primary,
            scale=settings.scale,
            counts=counts,
            rules=settings.partition,
        )
        for analysis, source in track(plans, "Partitioning", len(plans))
    ]
    save_splits(splits)
    fates = pd.concat(_count_fates(split, joined) for split in splits)
    write_results(METRICS / "fates.csv", fates, synthetic=joined.synthetic)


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
    areas = joined.images["tract_id"].map(joined.tracts.set_index("tract_id")["area"])
    rows = {"tracts": split.tracts, "images": split.images.assign(area=areas)}
    counts = pd.DataFrame({name: table.groupby(["area", "fate"]).size() for name, table in rows.items()})
    counts = counts.fillna(0).astype(int).sort_index().reset_index()
    plan = {"outcome": split.plan.outcome, "window": split.plan.window, "source": split.plan.source}
    return pd.DataFrame({**plan, **counts})
