"""The facts that the income gate checks, recomputed from the prepared files without the partitioner."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import shapely

from streetshift.datasets.ibge import INCOME_VARIABLES, PUBLISHED, TRACT_KEY
from streetshift.errors import UserError
from streetshift.gates.determination import ROWS_A_SIDE, determining_features
from streetshift.gates.facts import missing_targets, partition_counts, split_leakage
from streetshift.gates.features import forbidden_features, formula_probe, linear_probe, preprocessing_errors
from streetshift.income.data.dataset import PARTITIONS, TEST, TRAIN, VALIDATION, Joined, Split
from streetshift.settings.income import Partition, window_years

_SEPARATED = {TRAIN: [VALIDATION, TEST], VALIDATION: [TEST]}


def gather_facts(
    joined: Joined, splits: list[Split], rules: Partition, exact_counts: Mapping[str, int]
) -> dict[str, pd.DataFrame]:
    """A table for each suite. A split that is not estimable trains nothing, so it has no facts."""
    tables = defaultdict(list)
    tables["image_tracts"].append(_images_in_their_tracts(joined))
    tables["partition_counts"].append(_exact_counts(splits, exact_counts))
    for split in splits:
        if split.plan.targets:
            for suite, table in _facts_of_split(joined, split, rules):
                tables[suite].append(table)
    return {suite: pd.concat(parts, ignore_index=True) for suite, parts in tables.items()}


def _facts_of_split(joined: Joined, split: Split, rules: Partition) -> Iterator[tuple[str, pd.DataFrame]]:
    plan, label = split.plan, f"{split.plan.label}: "
    tracts = split.tracts[split.tracts["fate"].isin(PARTITIONS)]
    used = split.images[split.images["fate"].isin(PARTITIONS)].rename(columns={"fate": "partition"})
    images = used.merge(joined.images.reset_index(names="row"), on="image_id")

    limits = [
        (plan.source, TRAIN, rules.min_training_tracts),
        (plan.source, VALIDATION, rules.min_held_out_tracts),
    ]
    limits += [(target, TEST, rules.min_held_out_tracts) for target in plan.targets]
    labelled = tracts.dropna(subset="observed")
    areas = labelled["tract_id"].map(joined.tracts.set_index("tract_id")["area"])
    counted = pd.DataFrame({"city": areas, "partition": labelled["fate"]})
    yield "partition_counts", partition_counts(counted, _minimums(limits), label)

    status = joined.outcome(plan.outcome)["status"]
    observed = tracts.set_index("tract_id")["observed"]
    yield "missing_targets", missing_targets(observed, status != PUBLISHED, plan.label)

    yield "tract_observations", _observations(joined, split, tracts, images, rules)
    yield "split_leakage", split_leakage(images, _SEPARATED, rules.buffer_m, label)
    forbidden = [*joined.outcomes["outcome"].unique(), TRACT_KEY, *INCOME_VARIABLES]
    yield "forbidden_features", forbidden_features(split.features.columns, forbidden, label)
    yield "preprocessing", preprocessing_errors(split.rows(TRAIN)[1], plan.preprocessing, label)
    for probe in _probes(split, label):
        yield "linear_probe", probe
    for facts in _determining(joined, split, images):
        yield "determining_features", facts


def _minimums(rows: list[tuple[str, str, int]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["city", "partition", "minimum"])


def _exact_counts(splits: list[Split], exact_counts: Mapping[str, int]) -> pd.DataFrame:
    """The tracts that the primary analysis scores in each area, even where that is none."""
    tracts = pd.concat(split.tracts for split in splits if split.plan.primary)
    if unknown := sorted(set(exact_counts) - set(tracts["area"])):
        raise UserError(
            f"income.exact_counts: {unknown[0]} is not one of {', '.join(tracts['area'].unique())}."
        )
    scored = tracts[(tracts["fate"] == TEST) & tracts["observed"].notna()].drop_duplicates("tract_id")
    limits = _minimums([(area, TEST, 0) for area in tracts["area"].unique()])
    limits["exact"] = limits["city"].map(exact_counts)
    return partition_counts(scored.assign(city=scored["area"], partition=TEST), limits, "primary analysis: ")


def _images_in_their_tracts(joined: Joined) -> pd.DataFrame:
    images = joined.images
    shapes = pd.Series(shapely.from_wkb(joined.tracts["wkb"]), index=joined.tracts["tract_id"])
    shapely.prepare(shapes.to_numpy())
    inside = shapely.intersects_xy(shapes[images["tract_id"]].to_numpy(), images["lon"], images["lat"])
    subject = images["image_id"] + " in tract " + images["tract_id"]
    once = ~images["image_id"].duplicated(keep=False)
    return pd.DataFrame({"subject": subject, "inside_its_tract": inside, "counted_once": once})


def _observations(
    joined: Joined, split: Split, tracts: pd.DataFrame, images: pd.DataFrame, rules: Partition
) -> pd.DataFrame:
    """Each tract that is fitted on or predicted, against the images that the manifest gives it."""
    ids, years = tracts["tract_id"], window_years(split.plan.window)
    untimely = ~images["year"].between(*years) if years else np.zeros(len(images), dtype=bool)
    own = pd.MultiIndex.from_frame(tracts[["tract_id", "fate"]])
    by_tract = [images["tract_id"].to_numpy(), images["partition"].to_numpy()]
    values = joined.features.reindex(columns=split.features.columns).iloc[images["row"]].astype(float)
    means = values.groupby(by_tract).mean().reindex(own).to_numpy()
    sizes = values.groupby(by_tract).size().reindex(own, fill_value=0).to_numpy()
    stored = split.features.loc[tracts.index].to_numpy()
    return pd.DataFrame(
        {
            "subject": f"{split.plan.label}: tract " + ids + " in " + tracts["fate"],
            "repeated_tract": ids.duplicated(keep=False),
            "images": sizes,
            "minimum": rules.images_per_tract,
            "image_outside_window": ids.isin(images.loc[untimely, "tract_id"]),
            "features_are_means": np.isclose(stored, means, rtol=1e-9, atol=1e-12, equal_nan=True).all(
                axis=1
            ),
            "fitted_without_outcome": (tracts["fate"] != TEST) & tracts["observed"].isna(),
        }
    )


def _determining(joined: Joined, split: Split, images: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Of the tracts' means, with and without zeros: a mean turns zero-filled gaps into noise."""
    tracts = split.tracts[split.tracts["fate"].isin([TRAIN, VALIDATION])].sample(frac=1, random_state=0)
    tracts = tracts.groupby("fate", observed=True).head(ROWS_A_SIDE)
    names, outcome = list(split.features.columns), "the outcome"
    about = {"city": split.plan.source, "held_out": tracts["fate"] == VALIDATION, outcome: tracts["observed"]}
    images = images[images["tract_id"].isin(tracts["tract_id"])]
    values = joined.features.iloc[images["row"]].reindex(columns=names).astype(float)
    nonzero = values.mask(values == 0).groupby(images["tract_id"].to_numpy()).mean()
    forms = {"": split.features.loc[tracts.index], "nonzero values of ": nonzero.reindex(tracts["tract_id"])}
    for form, means in forms.items():
        rows = means.set_axis(tracts.index).assign(**about)
        yield determining_features(rows, names, outcome, f"{split.plan.label}: {form}")


def _probes(split: Split, label: str) -> Iterator[pd.DataFrame]:
    """On the outcome as published and as fitted: a feature may give either away."""
    plan, names = split.plan, list(split.features.columns)
    counts = [name for name in plan.preprocessing if plan.preprocessing[name]["log1p"]]
    forms = {"the outcome": split.tracts["observed"]}
    if plan.scale == "log1p":
        forms["log1p of the outcome"] = np.log1p(split.tracts["observed"])
    for target, values in forms.items():
        rows = split.features.assign(**{target: values}).dropna(subset=target)
        train, validation = (rows[split.tracts["fate"][rows.index] == part] for part in (TRAIN, VALIDATION))
        # With nothing to probe, the rule on minimum counts fails instead.
        if len(train) and len(validation) > 1:
            yield linear_probe(train, validation, names, target, counts, label)
            yield formula_probe(pd.concat([train, validation]), names, target, label)
