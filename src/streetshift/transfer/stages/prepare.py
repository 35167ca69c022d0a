"""Partition the source once a spatial setting, and fit the preprocessing on source-training rows."""

import shutil
from functools import reduce

import pandas as pd

from streetshift.errors import UserError
from streetshift.features.preprocessing import fit_preprocessing
from streetshift.runtime.files import write_json, write_parquet
from streetshift.runtime.progress import track
from streetshift.settings.transfer import PRIMARY, SCORED_PARTITIONS, Partition, TransferSettings
from streetshift.sources.descriptors import Descriptors, open_descriptors
from streetshift.sources.synthetic import is_synthetic, synthetic_mark
from streetshift.spatial.partition import sampling_keys
from streetshift.transfer import layout
from streetshift.transfer.dataset import COMPOSITE, City, Dataset, PreparedTask
from streetshift.transfer.preparation.columns import ColumnRoles, resolve_columns
from streetshift.transfer.preparation.corpus import Corpus, perception_composite, read_corpus
from streetshift.transfer.preparation.fates import (
    EXCLUDED,
    assign_fates,
    carry_roles,
    choose_roles,
    split_rows,
)
from streetshift.transfer.preparation.typology import crosswalk_counts


def run() -> None:
    settings = TransferSettings.load()
    source = open_descriptors(settings.source.path, settings.source.columns)
    roles = resolve_columns(source.numeric_columns(), settings.features, settings.tasks)
    corpus = read_corpus(source, settings.source, settings.tasks, settings.composite)
    tasks = {
        name: PreparedTask(numeric=task.kind == "regression", features=roles.features_of(task))
        for name, task in settings.tasks.items()
    }
    if bare := [name for name, task in tasks.items() if not task.features]:
        raise UserError(f"The task {bare[0]} has no features once vegetation is left out.")

    shutil.rmtree(layout.PREPARED, ignore_errors=True)
    synthetic = is_synthetic(corpus.rows["city"].cat.categories)
    cities, partitions = _partition(corpus, settings, synthetic)
    known = corpus.rows[list(settings.tasks)].count()
    outcomes = {name: {"labelled": n, "missing": len(corpus.rows) - n} for name, n in known.items()}
    # The rows that no setting keeps make room for the features.
    corpus = corpus.only(reduce(pd.Index.union, (partition.index for partition in partitions.values())))
    if all(_has_composite(corpus, partition, settings.partition) for partition in partitions.values()):
        tasks[COMPOSITE] = PreparedTask(numeric=True, features=roles.features)
    features = _read_features(source, corpus.rows["image_id"], roles)
    for setting, partition in partitions.items():
        _write_setting(setting, partition, corpus, features, roles, list(tasks))

    dataset = Dataset(
        synthetic=synthetic,
        features=roles.features,
        counts=roles.counts,
        context=roles.context,
        tasks=tasks,
        cities=cities,
        outcomes=outcomes,
        crosswalk=crosswalk_counts(corpus.crosswalk) if len(corpus.crosswalk) else {},
        scenes=dict(corpus.crosswalk.dropna().to_numpy()),
    )
    write_json(layout.DATASET, dataset.model_dump())
    _announce(cities[PRIMARY], partitions[PRIMARY])


def _partition(
    corpus: Corpus, settings: TransferSettings, synthetic: bool
) -> tuple[dict[str, dict[str, City]], dict[str, pd.Series]]:
    """Write each setting's manifest; return its cities, and the partition of each row that it keeps."""
    rows, partition = corpus.rows, settings.partition
    # Rows without any label come last, so that a cap never drops a scarce label for one of them.
    keys = sampling_keys(rows["image_id"], partition.seed) >> 1 | (~rows["labelled"]).to_numpy("uint64") << 63
    missing = {f"{name}_missing": rows[name].isna() for name in settings.tasks}
    if len(corpus.perception.columns):
        missing[f"{COMPOSITE}_missing"] = corpus.perception.isna().any(axis=1)
    population = rows[["image_id", "city", "lat", "lon"]].assign(**missing, **synthetic_mark(synthetic))
    cities: dict[str, dict[str, City]] = {}
    partitions = {}
    for setting in track(partition.active(), "Partitioning", len(partition.active())):
        split = split_rows(rows, partition, setting)
        if setting == PRIMARY:
            cities[setting] = choose_roles(rows, split, partition, settings.cities)
        else:
            cities[setting] = carry_roles(rows, split, partition, setting, cities[PRIMARY])
        fates = assign_fates(rows, split, cities[setting], partition, keys)
        write_parquet(layout.manifest_path(setting), population.join(fates))
        partitions[setting] = fates.loc[fates["fate"] != EXCLUDED, "fate"]
    return cities, partitions


def _has_composite(corpus: Corpus, partition: pd.Series, settings: Partition) -> bool:
    """Nobody asks for this diagnostic by name, so data that cannot support it must not fail the gate."""
    complete = corpus.perception.loc[partition.index].dropna()
    parts = {name: complete[partition[complete.index] == name] for name in SCORED_PARTITIONS}
    return all(
        len(rows) >= getattr(settings.minimums, name) and rows.nunique().min() > 1
        for name, rows in parts.items()
    )


def _write_setting(
    setting: str,
    partition: pd.Series,
    corpus: Corpus,
    features: pd.DataFrame,
    roles: ColumnRoles,
    tasks: list[str],
) -> None:
    rows = corpus.rows.drop(columns=["described", "labelled"]).reindex(partition.index)
    rows.insert(2, "partition", partition)
    for name in rows.select_dtypes("category"):
        rows[name] = rows[name].cat.categories.array.take(rows[name].cat.codes.to_numpy(), allow_fill=True)
    is_training = partition == "source_train"
    if COMPOSITE in tasks:
        rows[COMPOSITE] = perception_composite(corpus.perception.reindex(rows.index), is_training)
    rows = pd.concat([rows, features.drop(columns=rows.columns, errors="ignore").reindex(rows.index)], axis=1)
    write_parquet(layout.rows_path(setting), rows)
    for name in tasks:
        training = rows.loc[is_training & rows[name].notna()]
        columns = training[list(dict.fromkeys([*roles.features, *roles.context]))]
        if len(training):
            write_json(layout.preprocessing_path(setting, name), fit_preprocessing(columns, roles.counts))


def _read_features(source: Descriptors, ids: pd.Series, roles: ColumnRoles) -> pd.DataFrame:
    names = [name for name in dict.fromkeys([*roles.features, *roles.context]) if name != "lat"]
    features = source.features(ids, names)
    for name in features.columns.intersection(roles.counts):
        if (negative := features[name] < 0).any():
            image = ids[negative].iloc[0]
            raise UserError(f"{name!r} is in transfer.features.counts, but is negative for image {image}.")
    return features


def _announce(cities: dict[str, City], partition: pd.Series) -> None:
    for role in ("source", "target"):
        print(
            f"{role.capitalize()} cities: {', '.join(name for name, c in cities.items() if c.role == role)}"
        )
    for name, city in cities.items():
        if city.reason:
            print(f"Not used: {name}: {city.reason}")
    counts = partition.value_counts(sort=False).drop(EXCLUDED)
    print("Rows:", ", ".join(f"{count:,} {name}" for name, count in counts.items()))
