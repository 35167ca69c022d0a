"""The corpus: every image of the source, with one column a task. Features are read only for the kept rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetshift.datasets.descriptors import Descriptors
from streetshift.errors import UserError
from streetshift.settings.columns import EVERY_COLUMN, Range
from streetshift.settings.transfer import Composite, Features, Source, Task
from streetshift.tables.names import matching
from streetshift.tables.ranges import predicted_range, range_of
from streetshift.tables.roles import SPELLINGS, eligible_features
from streetshift.tables.table import MISSING, read_table
from streetshift.transfer.data.dataset import COMPOSITE, storable

_RESERVED = (*SPELLINGS, "partition", "described", "labelled", "sha256", "fate", "reason", COMPOSITE)
_MAX_CLASSES = 100
# With 65 features, about a gigabyte.
_ROWS_IN_ONE_READ = 2_500_000


@dataclass(frozen=True)
class Corpus:
    rows: pd.DataFrame
    # The composite's dimensions, those to reverse negated; no columns if the source lacks one.
    perception: pd.DataFrame
    # Empty unless a task's classes come from the crosswalk.
    crosswalk: pd.DataFrame


def read_corpus(
    source: Descriptors, settings: Source, tasks: dict[str, Task], composite: Composite
) -> Corpus:
    if reserved := [name for name in tasks if name in _RESERVED]:
        raise UserError(f"params.yaml: transfer.tasks.{reserved[0]} has a reserved name. Rename the task.")
    stored = {
        name: "place" if needs_crosswalk(source, task.column) else task.column for name, task in tasks.items()
    }
    signs = dict.fromkeys(composite.positive, 1) | dict.fromkeys(composite.reversed, -1)
    if not all(source.has(dimension) for dimension in signs):
        signs = {}
    numeric = {stored[name]: task.kind == "regression" for name, task in tasks.items()}
    read = source.rows(numeric | dict.fromkeys(signs, True))

    rows = read[[column for column in (*SPELLINGS, "described", "sha256") if column in read]]
    crosswalk = pd.DataFrame(columns=["name", "typology"])
    for name, task in tasks.items():
        rows[name] = read[stored[name]]
        if stored[name] != task.column:
            crosswalk = read_crosswalk(settings.crosswalk)
            rows[name] = to_typology(rows[name], crosswalk)
        if task.kind == "classification":
            if rows[name].dtype != "category":
                rows[name] = rows[name].astype("str").astype("category")
            if (classes := rows[name].nunique()) > _MAX_CLASSES:
                raise UserError(
                    f"The target {task.column!r} has {classes:,} classes; the limit is {_MAX_CLASSES}."
                )
        if len(values := rows[name].dropna()) > 1 and (values == values.iloc[0]).all():
            raise UserError(
                f"{source.path}, column {task.column!r}: every row with a value has {values.iloc[0]}, so "
                "there is nothing to predict. Choose another target."
            )
    rows["labelled"] = rows[list(tasks)].notna().any(axis=1)
    perception = {name: read[name] if sign > 0 else -read[name] for name, sign in signs.items()}
    return Corpus(rows, pd.DataFrame(perception, rows.index, copy=False), crosswalk)


def needs_crosswalk(source: Descriptors, column: str) -> bool:
    return column == "typology" and not source.has(column) and source.has("place")


def read_crosswalk(path: Path) -> pd.DataFrame:
    """`name`, as Global Streetscapes stores it, and `typology` (missing if excluded), for every index."""
    table = read_table(path)
    scene, column = table.require("scene"), table.require("typology")
    # Only the first segment of "market/outdoor" is stored, so indices that share one must agree.
    names = table.categories(scene).astype("str").str.replace("/.*", "", regex=True)
    table.refuse(scene, names.isna(), "is not allowed: every row needs its scene.")
    classes = table.categories(column, MISSING).astype("str").str.lower()
    table.refuse_respelt_classes(column, classes.astype("category"))
    disagrees = classes.fillna("").groupby(names).transform("nunique") > 1
    table.refuse(column, disagrees, "differs from the class of a scene that is stored under the same name.")
    return pd.DataFrame({"name": names, "typology": classes})


def to_typology(places: pd.Series, crosswalk: pd.DataFrame) -> pd.Series:
    scenes = pd.Categorical(places)
    classes = scenes.categories.map(crosswalk.drop_duplicates("name").set_index("name")["typology"])
    return pd.Series(pd.Categorical(classes.astype("str")).take(scenes.codes, allow_fill=True), places.index)


def crosswalk_counts(crosswalk: pd.DataFrame) -> dict[str, int]:
    mapped = crosswalk.dropna()
    return {
        "indices": len(crosswalk),
        "mapped_indices": len(mapped),
        "mapped_names": mapped["name"].nunique(),
    }


@dataclass(frozen=True)
class ColumnRoles:
    features: list[str]
    counts: list[str]
    context: list[str]
    vegetation: list[str]

    def features_of(self, task: Task) -> list[str]:
        return [name for name in self.features if not (task.without_vegetation and name in self.vegetation)]


def resolve_columns(numeric: Sequence[str], settings: Features, tasks: dict[str, Task]) -> ColumnRoles:
    if settings.columns == "all":
        features = eligible_features(numeric, [*tasks, *(task.column for task in tasks.values())])
    else:
        features = _resolve("columns", settings.columns, numeric)
    if not features:
        raise UserError("The data has no numeric column to use as a feature.")
    counts = features if settings.counts == "all" else _resolve("counts", settings.counts, numeric)
    return ColumnRoles(
        features=features,
        counts=counts,
        context=_resolve("context", settings.context, ["lat", *numeric]),
        vegetation=_resolve("vegetation", settings.vegetation, numeric),
    )


def _resolve(key: str, names: Sequence[str], columns: Sequence[str]) -> list[str]:
    known = set(columns)
    if absent := [name for name in names if name not in known and not matching([name], columns)]:
        raise UserError(f"params.yaml: transfer.features.{key} names {absent[0]!r}, not a numeric column.")
    return matching(names, columns)


def task_range(labels: pd.Series, task: Task, settings: Source) -> Range:
    """As declared for the task's column. A range for every column can only narrow what `labels` suggest."""
    declared = range_of(settings, task.column)
    low, high = predicted_range(labels, task.column, declared)
    if declared == settings.ranges.get(EVERY_COLUMN):
        least, most = predicted_range(labels, task.column)
        low, high = max(low, least), min(high, most)
    return storable((low, high))


def perception_composite(perception: pd.DataFrame, is_training: pd.Series) -> pd.Series:
    """The mean of the dimensions, each standardised on the training rows; missing if any is."""
    training = perception[is_training]
    return ((perception - training.mean()) / training.std(ddof=0)).mean(axis=1, skipna=False)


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
