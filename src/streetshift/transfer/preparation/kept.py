"""The rows that each spatial setting keeps, and their features."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import pandas as pd

from streetshift.errors import UserError
from streetshift.sources.descriptors import Descriptors
from streetshift.transfer.dataset import COMPOSITE
from streetshift.transfer.preparation.corpus import Corpus, perception_composite

# With 65 features, about a gigabyte.
_ROWS_IN_ONE_READ = 2_500_000


def kept_rows(corpus: Corpus, partition: pd.Series, *, with_composite: bool) -> pd.DataFrame:
    """All columns but the features, on the corpus's index."""
    rows = corpus.rows.drop(columns=["described", "labelled"]).reindex(partition.index)
    rows.insert(2, "partition", partition)
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.categories.array.take(rows[name].cat.codes.to_numpy(), allow_fill=True)
    if with_composite:
        perception = corpus.perception.reindex(rows.index)
        rows[COMPOSITE] = perception_composite(perception, partition == "source_train")
    return rows


def sharing_one_read(partitions: Mapping[str, pd.Series]) -> list[list[str]]:
    """Groups of settings that are small enough to have their features read in one pass."""
    groups: list[list[str]] = []
    for setting, partition in partitions.items():
        if (
            not groups
            or len(partition) + sum(len(partitions[name]) for name in groups[-1]) > _ROWS_IN_ONE_READ
        ):
            groups.append([])
        groups[-1].append(setting)
    return groups


def with_features(
    settings: Mapping[str, pd.DataFrame], source: Descriptors, columns: Sequence[str], counts: Collection[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    ids = pd.concat(rows["image_id"] for rows in settings.values())
    ids = ids[~ids.index.duplicated()]
    features = source.features(ids, [name for name in columns if name != "lat"])
    for name in features.columns.intersection(counts):
        if (negative := features[name] < 0).any():
            image = ids[negative].iloc[0]
            raise UserError(f"{name!r} is in transfer.features.counts, but is negative for image {image}.")
    for setting, rows in settings.items():
        own = features.drop(columns=rows.columns, errors="ignore").reindex(rows.index)
        yield setting, pd.concat([rows, own], axis=1)
