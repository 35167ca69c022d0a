"""Giving any of the study's fits its intervals, and finding the fit that a user names."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.gates.receipt import receipt_path
from streetshift.runtime.files import read_json, read_parquet
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.tables.names import normal_name, place_key
from streetshift.tables.preprocessing import Preprocessing, fit_preprocessing
from streetshift.transfer import paths
from streetshift.transfer.data.benchmark import local_validation
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.fitted import TransferModel
from streetshift.transfer.methods import REGISTRY
from streetshift.transfer.methods.base import Access, method_of
from streetshift.transfer.model import DeployedTransfer, with_intervals
from streetshift.trust.intervals import trust_by_city

# A fit's line in fits.json.
Record = dict[str, Any]


@dataclass(frozen=True)
class TransferStudy:
    """What deploying needs besides a fit: the primary setting's rows, and its preprocessing by task."""

    settings: TransferSettings
    dataset: TableDataset
    rows: pd.DataFrame
    preprocessing: Mapping[str, Preprocessing]

    @classmethod
    def load(cls) -> Self:
        settings = TransferSettings.load()
        # A task without a training label has none.
        files = {task: paths.preprocessing_path(PRIMARY, task) for task in settings.tasks}
        preprocessing = {task: read_json(path) for task, path in files.items() if path.is_file()}
        return cls(settings, TableDataset.load(), read_parquet(paths.rows_path(PRIMARY)), preprocessing)


def deploy(fit: TransferModel, study: TransferStudy) -> tuple[DeployedTransfer, list[dict[str, Any]]]:
    """The usable model, and `trust_by_city` of the test areas of the cities that `fit` was made for."""
    task, city, settings, dataset = fit.about["task"], fit.about["city"], study.settings, study.dataset
    labelled, inputs = study.rows.dropna(subset=task), [*fit.encoding.features, *dataset.context]
    targets = labelled[labelled["city"] == city] if city else labelled
    if method_of(fit.code).access is Access.LOCAL:
        source, preprocessing = _local_rows(fit, targets[targets["partition"] == "target_adapt"], study)
    else:
        source, preprocessing = (
            labelled[labelled["partition"].str.startswith("source")],
            study.preprocessing[task],
        )
    facts = {
        "task": task,
        "column": settings.tasks[task].column,
        "range": fit.range,
        "synthetic": dataset.synthetic,
        "study": {
            "seed": fit.about["seed"],
            "network": settings.network.model_dump(),
            "training": settings.training.model_dump(),
            "options": settings.options,
            "context": dataset.context,
            "preprocessing": preprocessing,
        },
        "scenes": dataset.scenes if settings.tasks[task].column == "typology" else {},
    }
    deployed = with_intervals(fit, source[list(dict.fromkeys(["partition", "city", task, *inputs]))], facts)

    # The model and its intervals are fixed by now; test labels only measure them.
    judged = deployed.judge(targets[targets["partition"] == "target_test"])
    trust = json.loads(trust_by_city(judged).to_json(orient="records", double_precision=6))
    shown = [{key: row[key] for key in ("city", "rows", "error", "coverage")} for row in trust]
    return replace(deployed, facts=facts | {"scores": shown}), trust


def _local_rows(
    fit: TransferModel, pool: pd.DataFrame, study: TransferStudy
) -> tuple[pd.DataFrame, Preprocessing]:
    """The pool as this fit split it, and the preprocessing of its training part, context included."""
    key = f"transfer.options.{fit.method}"
    options: Any = method_of(fit.code).options.parse(study.settings.options.get(fit.method, {}), key)
    validates = local_validation(pool, fit.about["seed"], options.validation_share)
    inputs = list(dict.fromkeys([*fit.encoding.features, *study.dataset.context]))
    preprocessing = fit_preprocessing(pool.loc[~validates, inputs], study.dataset.counts)
    # The fit's own means show whether these were its training rows.
    means = (
        [each[name]["mean"] for name in fit.encoding.features]
        for each in (preprocessing, fit.encoding.preprocessing)
    )
    if not np.allclose(next(means), next(means), rtol=1e-9, atol=1e-12):
        raise UserError(f"{key}.validation_share has changed since {fit.method} was fitted. Run `dvc repro`.")
    return pool.assign(partition=np.where(validates, "source_val", "source_train")), preprocessing


def load_fit(method: str, task: str, city: str | None, seed: int) -> TransferModel:
    """Of a user's method, only the project's present file may run."""
    return TransferModel.load(paths.fit_folder(method, task, city, seed), [REGISTRY.find(method)])


def find_fit(
    settings: TransferSettings, method: str, task: str | None, city: str | None, seed: int | None
) -> TransferModel:
    """A saved fit of the present prepared data. What is None is inferred, if it can be."""
    if method not in settings.methods:
        raise UserError(f"{method} is not in transfer.methods. Choose from {', '.join(settings.methods)}.")
    run = read_json(paths.PREDICTIONS / f"primary-{method}" / "fits.json")
    stale = UserError(f"The fits of {method} are not of the present prepared data. Run `dvc repro`.")
    if run["prepared_sha256"] != read_json(receipt_path("transfer"))["checked_sha256"]:
        raise stale
    if not (records := [record for record in run["fits"] if record["task"] in settings.tasks]):
        raise stale
    records = _narrow(records, "task", task, normal_name)
    if records[0]["city"]:
        records = _narrow(records, "city", city, place_key)
    elif city is not None:
        raise UserError(f"{method} sees no target city, so one fit serves them all. Leave out --city.")
    lowest = min(record["seed"] for record in records)
    (record,) = _narrow(records, "seed", str(lowest if seed is None else seed), str)
    if record["status"] != "fitted":
        raise UserError(f"That fit of {method} has no model ({record['status']}).")
    where = method, record["task"], record["city"] or None, record["seed"]
    if not (folder := paths.fit_folder(*where)).is_dir():
        raise UserError(f"{folder} is missing. Run `dvc repro` or `dvc pull` first.")
    if (fit := load_fit(*where)).about["inputs_sha256"] != record["inputs_sha256"]:
        raise stale
    return fit


def _narrow(
    records: Sequence[Record], option: str, given: str | None, key: Callable[[str], str]
) -> list[Record]:
    """The records that have the `given` value. It may be left out if they have but one."""
    choices = found = list(dict.fromkeys(str(record[option]) for record in records))
    if given is not None:
        found = [given] if given in choices else [name for name in choices if key(name) == key(given)]
    if len(found) != 1:
        problem = f"Give --{option}" if given is None else f"There is no fit for the {option} {given}"
        raise UserError(f"{problem}. Choose from {', '.join(choices)}.")
    return [record for record in records if str(record[option]) == found[0]]
