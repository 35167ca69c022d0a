"""The facts that the transfer gate checks, from the prepared files alone."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from streetshift.gates.facts import missing_targets, partition_counts, split_leakage
from streetshift.gates.features import forbidden_features, linear_probe, preprocessing_errors
from streetshift.runtime.files import read_json
from streetshift.runtime.progress import track
from streetshift.settings.transfer import PARTITIONS, PRIMARY, SCORED_PARTITIONS, Partition, TransferSettings
from streetshift.sources.roles import NEVER_FEATURES
from streetshift.transfer import layout
from streetshift.transfer.dataset import Dataset

_HELD_OUT = ("source_val", "target_test")
_SEPARATED = {"source_train": _HELD_OUT, "target_adapt": _HELD_OUT}

Facts = Iterator[tuple[str, pd.DataFrame]]


def collect_facts(settings: TransferSettings, dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Suite name to its table of facts, over every active setting."""
    tables = defaultdict(list)
    tables["forbidden_features"] = list(_forbidden(settings, dataset))
    active = settings.partition.active()
    for setting in track(active, "Checking settings", len(active)):
        rows = pd.read_parquet(layout.rows_path(setting))
        for suite, facts in (
            *_split_facts(rows, setting, settings, dataset),
            *_task_facts(rows, setting, dataset),
        ):
            tables[suite].append(facts)
    return {suite: pd.concat(parts) for suite, parts in tables.items()}


def _forbidden(settings: TransferSettings, dataset: Dataset) -> Iterator[pd.DataFrame]:
    outcomes = [*settings.tasks, *(task.column for task in settings.tasks.values()), *dataset.tasks]
    never = [*NEVER_FEATURES, *outcomes]
    vegetation = settings.features.vegetation
    for name, prepared in dataset.tasks.items():
        ruled_out = vegetation if name in settings.tasks and settings.tasks[name].without_vegetation else ()
        yield forbidden_features(prepared.features, [*never, *ruled_out], f"{name} feature ")
    if context := [name for name in dataset.context if name != "lat"]:
        yield forbidden_features(context, [*never, *vegetation], "context ")


def _split_facts(rows: pd.DataFrame, setting: str, settings: TransferSettings, dataset: Dataset) -> Facts:
    label = f"{setting}: "
    yield "partition_counts", partition_counts(rows, _limits(setting, settings, dataset), label)
    for task in dataset.tasks:
        # The cities have their minimums of rows with some label; one task's labels may still be scarce.
        whose = f"rows labelled for {task}"
        labelled = rows[rows[task].notna() & rows["partition"].isin(SCORED_PARTITIONS)].assign(city=whose)
        minimums = [_minimum(settings.partition, setting, name) for name in SCORED_PARTITIONS]
        limits = pd.DataFrame({"city": whose, "partition": SCORED_PARTITIONS, "minimum": minimums})
        yield "partition_counts", partition_counts(labelled, limits, label)
    facts = split_leakage(rows, _SEPARATED, settings.partition.settings[setting].buffer_m, label)
    # Every row here had a position when it was partitioned; one without cannot be shown to be clear.
    facts["metres_inside_buffer"] = facts["metres_inside_buffer"].where(
        rows[["lat", "lon"]].notna().all(axis=1)
    )
    yield "split_leakage", facts
    if settings.partition.keeps_primary_ids(setting):
        primary = pd.read_parquet(layout.rows_path(PRIMARY), columns=["image_id", "partition"])
        for partition in _HELD_OUT:
            ours, theirs = (set(t.loc[t["partition"] == partition, "image_id"]) for t in (rows, primary))
            differing = sorted(ours ^ theirs)
            fact = {"subject": " ".join([label + partition, *differing[:3]]), "differing_ids": len(differing)}
            yield "fixed_held_out_ids", pd.DataFrame([fact])


def _minimum(partition: Partition, setting: str, name: str) -> int:
    """A setting that only widens the buffer must keep every city, so it may thin their fitted rows."""
    thinned = partition.keeps_primary_ids(setting) and name not in _HELD_OUT
    return 1 if thinned else int(getattr(partition.minimums, name))


def _limits(setting: str, settings: TransferSettings, dataset: Dataset) -> pd.DataFrame:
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


def _task_facts(rows: pd.DataFrame, setting: str, dataset: Dataset) -> Facts:
    columns = ["image_id", *(f"{name}_missing" for name in dataset.tasks)]
    kept = [("image_id", "in", rows["image_id"].tolist())]
    manifest = pd.read_parquet(layout.manifest_path(setting), columns=columns, filters=kept)
    recorded = manifest.set_index("image_id")
    for name, task in dataset.tasks.items():
        label = f"{setting}: "
        # Target rows count together, since a city needs no labels in its pool to be adapted to.
        for part in ("source_train", "source_val", "target"):
            used = rows.loc[rows["partition"].str.startswith(part)].set_index("image_id")[name]
            subject = f"{label}{name} in {part} rows"
            yield "missing_targets", missing_targets(used, recorded[f"{name}_missing"], subject)
        labelled = rows[rows[name].notna()]
        train, validation = (labelled[labelled["partition"] == p] for p in ("source_train", "source_val"))
        if len(train) and len(validation) > 1:
            stored = read_json(layout.preprocessing_path(setting, name))
            yield "preprocessing", preprocessing_errors(train, stored, f"{label}{name}, column ")
            yield "linear_probe", linear_probe(train, validation, task.features, name, dataset.counts, label)
