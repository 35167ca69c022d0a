"""The facts that the transfer gate checks, from the prepared files and the source's cells."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streetshift.datasets.descriptors import open_descriptors
from streetshift.errors import UserError
from streetshift.gates.cities import city_overlap
from streetshift.gates.determination import ROWS_A_SIDE, determining_features
from streetshift.gates.facts import has_class, has_numbers, missing_targets, partition_counts, split_leakage
from streetshift.gates.features import forbidden_features, formula_probe, linear_probe, preprocessing_errors
from streetshift.runtime.files import read_json, read_parquet
from streetshift.runtime.progress import track
from streetshift.settings.transfer import PARTITIONS, PRIMARY, SCORED_PARTITIONS, Partition, TransferSettings
from streetshift.tables.ids import IdIndex, repeated_ids
from streetshift.transfer import paths
from streetshift.transfer.data.corpus import needs_crosswalk
from streetshift.transfer.data.dataset import COMPOSITE, TableDataset

_PLACEMENT = ("image_id", "city", "partition", "lat", "lon", "sequence_id", "sha256")
_HELD_OUT = ("source_val", "target_test")
_SEPARATED = {"source_train": _HELD_OUT, "target_adapt": _HELD_OUT}

Facts = Iterator[tuple[str, pd.DataFrame]]


def gather_facts(settings: TransferSettings, dataset: TableDataset) -> dict[str, pd.DataFrame]:
    """Suite name to its table of facts, over every active setting."""
    tables = defaultdict(list)
    tables["forbidden_features"] = list(_forbidden(settings, dataset))
    active = settings.partition.active()
    index, labelled = _labelled_at_source(settings, dataset)
    for setting in track(active, "Checking settings", len(active)):
        # Features are checked on source rows alone, which are few.
        stored = pq.read_schema(paths.rows_path(setting)).names
        columns = [name for name in (*_PLACEMENT, *dataset.tasks) if name in stored]
        rows = read_parquet(paths.rows_path(setting), columns=columns)
        for suite, facts in (
            *_split_facts(rows, setting, settings, dataset),
            *_label_facts(rows, setting, labelled.iloc[index.find(rows["image_id"])]),
            *_feature_facts(setting, dataset),
            *(_source_facts(rows, dataset) if setting == PRIMARY else ()),
        ):
            tables[suite].append(facts)
    return {suite: pd.concat(parts) for suite, parts in tables.items()}


def _labelled_at_source(settings: TransferSettings, dataset: TableDataset) -> tuple[IdIndex, pd.DataFrame]:
    """The images of every setting, and for each task whether the source gives them a label."""
    ids = pd.Series(dtype="str")
    for setting in settings.partition.active():
        more = read_parquet(paths.rows_path(setting), columns=["image_id"])["image_id"]
        ids = pd.concat([ids, more[~repeated_ids(more) & (IdIndex(ids).find(more) < 0)]])
    index, source = IdIndex(ids), open_descriptors(settings.source.path, settings.source)
    labelled = {name: np.zeros(len(index), dtype=bool) for name in dataset.tasks}
    for name, found in labelled.items():
        if name == COMPOSITE:
            numbers = [*settings.composite.positive, *settings.composite.reversed]
        elif name not in settings.tasks:
            raise UserError(f"The prepared data has a task {name} that params.yaml lacks. Run `dvc repro`.")
        elif (task := settings.tasks[name]).kind == "regression":
            numbers = [task.column]
        else:
            by_scene = needs_crosswalk(source, task.column)
            for cells in source.label_cells("place" if by_scene else task.column):
                found |= has_class(cells, index, dataset.scenes if by_scene else None)
            continue
        by_file = defaultdict(list)
        for cells in chain.from_iterable(map(source.label_cells, numbers)):
            by_file[cells.file.path].append(cells)
        for columns in by_file.values():
            if len(columns) == len(numbers):
                found |= has_numbers(columns, index)
    return index, pd.DataFrame(labelled)


def _forbidden(settings: TransferSettings, dataset: TableDataset) -> Iterator[pd.DataFrame]:
    outcomes = [*settings.tasks, *(task.column for task in settings.tasks.values()), *dataset.tasks]
    vegetation = settings.features.vegetation
    for name, prepared in dataset.tasks.items():
        ruled_out = vegetation if name in settings.tasks and settings.tasks[name].without_vegetation else ()
        if name == COMPOSITE:
            ruled_out = (*settings.composite.positive, *settings.composite.reversed)
        yield forbidden_features(prepared.features, [*outcomes, *ruled_out], f"{name} feature ")
    if context := [name for name in dataset.context if name != "lat"]:
        yield forbidden_features(context, [*outcomes, *vegetation], "context ")


def _split_facts(
    rows: pd.DataFrame, setting: str, settings: TransferSettings, dataset: TableDataset
) -> Facts:
    label = f"{setting}: "
    yield "partition_counts", partition_counts(rows, _limits(setting, settings, dataset), label)
    for task in dataset.tasks:
        # The cities have their minimums of rows with some label; one task's labels may still be scarce.
        whose = f"rows labelled for {task}"
        labelled = rows.loc[rows[task].notna() & rows["partition"].isin(SCORED_PARTITIONS), ["partition"]]
        minimums = [_minimum(settings.partition, setting, name) for name in SCORED_PARTITIONS]
        limits = pd.DataFrame({"city": whose, "partition": SCORED_PARTITIONS, "minimum": minimums})
        yield "partition_counts", partition_counts(labelled.assign(city=whose), limits, label)
    facts = split_leakage(rows, _SEPARATED, settings.partition.settings[setting].buffer_m, label)
    # Every row here had a position when it was partitioned; one without cannot be shown to be clear.
    facts["metres_inside_buffer"] = facts["metres_inside_buffer"].where(
        rows[["lat", "lon"]].notna().all(axis=1)
    )
    # Only a row that breaks a rule is ever named, and millions of names would double the gate's memory.
    is_clear = (facts.drop(columns="subject") == 0).all(axis=1)
    yield "split_leakage", facts.assign(subject=facts["subject"].mask(is_clear, ""))
    if settings.partition.keeps_primary_ids(setting):
        primary = read_parquet(paths.rows_path(PRIMARY), columns=["image_id", "partition"])
        for partition in _HELD_OUT:
            ours, theirs = (t.loc[t["partition"] == partition, "image_id"] for t in (rows, primary))
            differing = [] if ours.array.equals(theirs.array) else sorted(set(ours) ^ set(theirs))
            fact = {"subject": " ".join([label + partition, *differing[:3]]), "differing_ids": len(differing)}
            yield "fixed_held_out_ids", pd.DataFrame([fact])


def _minimum(partition: Partition, setting: str, name: str) -> int:
    """A setting that only widens the buffer must keep every city, so it may thin their fitted rows."""
    thinned = partition.keeps_primary_ids(setting) and name not in _HELD_OUT
    return 1 if thinned else int(getattr(partition.minimums, name))


def _limits(setting: str, settings: TransferSettings, dataset: TableDataset) -> pd.DataFrame:
    partition = settings.partition
    limits = {}
    for name in PARTITIONS:
        minimum = _minimum(partition, setting, name)
        limits["*", name] = {"minimum": minimum}
        for city in dataset.with_role(setting, name.split("_")[0]):
            limits[city, name] = {"minimum": minimum, "cap": getattr(partition.caps, name)}
    if setting == PRIMARY:
        for key, exact in settings.exact_counts.items():
            city, _, name = key.rpartition("/")
            limits.setdefault((city or "*", name), {"minimum": 0})["exact"] = exact
    return pd.DataFrame([{"city": city, "partition": name} | limit for (city, name), limit in limits.items()])


def _label_facts(rows: pd.DataFrame, setting: str, labelled_at_source: pd.DataFrame) -> Facts:
    # Target rows count together, since a city needs no labels in its pool to be adapted to.
    for part in ("source_train", "source_val", "target"):
        members = rows["partition"].str.startswith(part).to_numpy()
        ids = pd.Index(rows.loc[members, "image_id"])
        for name, labelled in labelled_at_source[members].set_axis(ids).items():
            subject = f"{setting}: {name} in {part} rows"
            yield (
                "missing_targets",
                missing_targets(rows.loc[members, name].set_axis(ids), ~labelled, subject),
            )


def _source_facts(rows: pd.DataFrame, dataset: TableDataset) -> Facts:
    """Faults of the user's table, which are the same in every setting."""
    yield "city_overlap", city_overlap(rows)
    shuffled = (
        rows[["city", "partition", *dataset.tasks]].reset_index(drop=True).sample(frac=1, random_state=0)
    )
    chosen = {
        name: shuffled.dropna(subset=name).groupby(["city", "partition"]).head(ROWS_A_SIDE).index
        for name in dataset.tasks
    }
    sample = _read_rows(np.unique(np.concatenate(list(chosen.values()))))
    sample["held_out"] = sample["partition"].isin(_HELD_OUT)
    for name in dataset.tasks:
        yield (
            "determining_features",
            determining_features(sample.loc[chosen[name]], _inputs(dataset, name), name),
        )


def _inputs(dataset: TableDataset, task: str) -> list[str]:
    # A position is not derived from an outcome, however well it predicts one.
    context = [name for name in dataset.context if name != "lat"]
    return [name for name in dict.fromkeys([*dataset.tasks[task].features, *context]) if name != task]


def _read_rows(numbers: NDArray[np.intp]) -> pd.DataFrame:
    """Every column of a few of the primary setting's rows, whose numbers ascend."""
    parts, start = [], 0
    with pq.ParquetFile(paths.rows_path(PRIMARY)) as file:
        for batch in file.iter_batches():
            parts.append(batch.take(numbers[(numbers >= start) & (numbers < start + len(batch))] - start))
            start += len(batch)
    return pa.Table.from_batches(parts).to_pandas().set_axis(numbers)


def _feature_facts(setting: str, dataset: TableDataset) -> Facts:
    label, sources = f"{setting}: ", pc.field("partition").isin(PARTITIONS[:2])
    with pq.ParquetFile(paths.rows_path(setting)) as file:
        rows = pa.Table.from_batches(batch.filter(sources) for batch in file.iter_batches()).to_pandas()
    for name, task in dataset.tasks.items():
        labelled = rows[rows[name].notna()]
        train, validation = (labelled[labelled["partition"] == p] for p in ("source_train", "source_val"))
        if len(train) and len(validation) > 1:
            stored = read_json(paths.preprocessing_path(setting, name))
            yield "preprocessing", preprocessing_errors(train, stored, f"{label}{name}, column ")
            yield "linear_probe", linear_probe(train, validation, task.features, name, dataset.counts, label)
            if setting == PRIMARY:
                yield "linear_probe", formula_probe(labelled, _inputs(dataset, name), name, label)
