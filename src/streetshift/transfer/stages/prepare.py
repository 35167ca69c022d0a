"""Partition the source once a spatial setting, and fit the preprocessing on source-training rows."""

import tempfile
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetshift.datasets.descriptors import Descriptors, open_descriptors
from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.errors import UserError
from streetshift.runtime.files import atomic, write_json, write_parquet
from streetshift.runtime.progress import log, track
from streetshift.settings.transfer import PRIMARY, SCORED_PARTITIONS, Partition, TransferSettings
from streetshift.spatial.partition import sampling_keys
from streetshift.tables.names import matching
from streetshift.tables.preprocessing import fit_preprocessing
from streetshift.transfer import paths
from streetshift.transfer.data.corpus import (
    Corpus,
    crosswalk_counts,
    kept_rows,
    read_corpus,
    resolve_columns,
    sharing_one_read,
    task_range,
    with_features,
)
from streetshift.transfer.data.dataset import COMPOSITE, City, PreparedTask, TableDataset
from streetshift.transfer.data.fates import (
    EXCLUDED,
    ROLE_PARTITIONS,
    assign_fates,
    carry_roles,
    choose_roles,
    split_rows,
)

# Where a file belongs, and its table or JSON.
File = tuple[Path, pd.DataFrame | Mapping[str, Any]]


def run() -> None:
    settings = TransferSettings.load()
    with atomic(paths.PREPARED) as draft, ThreadPoolExecutor(1) as writer:
        draft.mkdir()
        # A second core writes each file while the next is made, and only one waits in memory.
        writing = writer.submit(lambda: None)
        for path, content in prepare(settings, scratch=draft):
            writing.result()
            write = write_parquet if isinstance(content, pd.DataFrame) else write_json
            writing = writer.submit(write, draft / path.relative_to(paths.PREPARED), content)
            del content
        writing.result()


def prepare(settings: TransferSettings, scratch: Path | None = None) -> Iterator[File]:
    """Each prepared file as soon as it is ready, so that a large source's are never all in memory.

    Temporary files go in the folder `scratch`, or else in the system's.
    """
    source = open_descriptors(settings.source.path, settings.source)
    roles = resolve_columns(source.numeric_columns(), settings.features, settings.tasks)
    corpus = read_corpus(source, settings.source, settings.tasks, settings.composite)
    tasks = {
        name: PreparedTask(numeric=task.kind == "regression", features=roles.features_of(task))
        for name, task in settings.tasks.items()
    }
    if bare := [name for name, task in tasks.items() if not task.features]:
        raise UserError(f"The task {bare[0]} has no features once vegetation is left out.")

    synthetic = is_synthetic(corpus.rows["city"].cat.categories)
    cities, partitions = yield from _partition(corpus, settings, synthetic)
    source_rows = partitions[PRIMARY].index[partitions[PRIMARY].isin(ROLE_PARTITIONS["source"])]
    for name, task in settings.tasks.items():
        if tasks[name].numeric:
            ends = task_range(corpus.rows.loc[source_rows, name], task, settings.source)
            tasks[name] = tasks[name].model_copy(update={"range": ends})
    dimensions = matching(corpus.perception.columns, roles.features)
    others = [name for name in roles.features if name not in dimensions]
    if others and all(_has_composite(corpus, rows, settings.partition) for rows in partitions.values()):
        tasks[COMPOSITE] = PreparedTask(numeric=True, features=others)

    known = corpus.rows[list(settings.tasks)].count()
    dataset = TableDataset(
        synthetic=synthetic,
        features=roles.features,
        counts=roles.counts,
        context=roles.context,
        tasks=tasks,
        cities=cities,
        outcomes={name: {"labelled": n, "missing": len(corpus.rows) - n} for name, n in known.items()},
        crosswalk=crosswalk_counts(corpus.crosswalk) if len(corpus.crosswalk) else {},
        scenes=dict(corpus.crosswalk.dropna().to_numpy()),
    )
    # The kept rows wait on disk, so that the corpus and the features are never in memory together.
    with tempfile.TemporaryDirectory(dir=scratch) as waiting:
        for setting, partition in partitions.items():
            kept_rows(corpus, partition, with_composite=COMPOSITE in tasks).to_feather(Path(waiting, setting))
        del corpus
        for group in sharing_one_read(partitions):
            yield from _setting_files(
                {name: pd.read_feather(Path(waiting, name)) for name in group}, source, dataset
            )
    yield paths.DATASET, dataset.model_dump()
    _announce(cities[PRIMARY], partitions[PRIMARY])


def _partition(
    corpus: Corpus, settings: TransferSettings, synthetic: bool
) -> Generator[File, None, tuple[dict[str, dict[str, City]], dict[str, pd.Series]]]:
    """Yield each setting's manifest; return its cities, and the partition of each row that it keeps."""
    rows, partition = corpus.rows, settings.partition
    missing = {f"{name}_missing": rows[name].isna() for name in settings.tasks}
    if len(corpus.perception.columns):
        missing[f"{COMPOSITE}_missing"] = corpus.perception.isna().any(axis=1)
    population = rows[["image_id", "city", "lat", "lon"]].assign(**missing, **synthetic_mark(synthetic))
    cities: dict[str, dict[str, City]] = {}
    partitions = {}
    with ThreadPoolExecutor(1) as second_core:
        keys = second_core.submit(_cap_keys, rows, partition.seed)
        for setting in track(partition.active(), "Partitioning", len(partition.active())):
            split = split_rows(rows, partition, setting)
            if setting == PRIMARY:
                cities[setting] = choose_roles(rows, split, partition, settings.cities)
            else:
                cities[setting] = carry_roles(rows, split, partition, setting, cities[PRIMARY])
            fates = assign_fates(rows, split, cities[setting], partition, keys.result())
            yield paths.manifest_path(setting), population.join(fates)
            partitions[setting] = fates.loc[fates["fate"] != EXCLUDED, "fate"]
    return cities, partitions


def _cap_keys(rows: pd.DataFrame, seed: int) -> NDArray[np.uint64]:
    """Rows without any label come last, so that a cap never drops a scarce label for one of them."""
    return np.asarray(
        sampling_keys(rows["image_id"], seed) >> 1 | (~rows["labelled"]).to_numpy("uint64") << 63
    )


def _has_composite(corpus: Corpus, partition: pd.Series, settings: Partition) -> bool:
    """Nobody asks for this diagnostic by name, so data that cannot support it must not fail the gate."""
    parts = {
        name: corpus.perception.loc[partition.index[partition == name]].dropna() for name in SCORED_PARTITIONS
    }
    return not corpus.perception.empty and all(
        len(rows) >= getattr(settings.minimums, name) and (rows.min() < rows.max()).all()
        for name, rows in parts.items()
    )


def _setting_files(
    settings: dict[str, pd.DataFrame], source: Descriptors, dataset: TableDataset
) -> Iterator[File]:
    columns = list(dict.fromkeys([*dataset.features, *dataset.context]))
    for setting, rows in with_features(settings, source, columns, dataset.counts):
        training = rows[rows["partition"] == "source_train"]
        yield paths.rows_path(setting), rows
        for name in dataset.tasks:
            if len(labelled := training.loc[training[name].notna(), columns]):
                yield paths.preprocessing_path(setting, name), fit_preprocessing(labelled, dataset.counts)


def _announce(cities: dict[str, City], partition: pd.Series) -> None:
    for role in ("source", "target"):
        log.info(
            f"{role.capitalize()} cities: {', '.join(name for name, c in cities.items() if c.role == role)}"
        )
    for name, city in cities.items():
        if city.reason:
            log.info(f"Not used: {name}: {city.reason}")
    counts = partition.value_counts(sort=False).drop(EXCLUDED)
    log.info("Rows: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()))
