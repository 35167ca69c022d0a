"""Setting up the transfer study for a user's descriptors."""

import re
import textwrap
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetshift.datasets.descriptor_snapshot import Usage, add_descriptors
from streetshift.datasets.descriptors import Descriptors, open_descriptors, survey_features
from streetshift.errors import UserError
from streetshift.project.params import Request
from streetshift.runtime.progress import log
from streetshift.settings.transfer import TransferSettings
from streetshift.tables.intake import AS_CONFIGURED, Intake, Receipt, check_reading, column_names
from streetshift.tables.names import folder_name, matching, name_words
from streetshift.tables.roles import GREEN_VIEW, ROLES, eligible_features
from streetshift.transfer.data.corpus import needs_crosswalk, resolve_columns

SOURCE_KEY = "transfer.source.path"

# Words of a column's name. `green_light` and `greenhouse` are no plants, and `street` is no tree.
_GREENERY = re.compile(r"green(ery|ness|view\w*|space|cover\w*)|gvi\d*|ndvi|veg|vegeta\w+|canopy|foliage")
_PLANTS = re.compile(r"(tree|plant|palm|flower|field|shrub|hedge)s?|grass|terrain|bush(es)?")
_AMOUNTS = {"view", "index", "share", "ratio", "pct", "percent", "percentage", "fraction", "cover", "space"}
_PROTOCOL_SOURCE_CITIES = 7


def configure(data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
    settings = TransferSettings.from_params(params)
    source = open_descriptors(data, settings.source)
    numeric = source.numeric_columns()
    check_reading(request.reading, [*ROLES, *request.targets], column_names(data), data)
    tasks = _tasks(source, request.targets or _known_targets(source))
    if unknown := [name for name in request.exclude if not (source.has(name) or matching([name], numeric))]:
        raise UserError(f"--exclude {unknown[0]}: {data} has no such column.")
    columns = [task["column"] for task in tasks.values()]
    mapped = [own for own in settings.source.columns.values() if own]
    features = eligible_features(numeric, [*request.exclude, *tasks, *columns, *mapped])

    measured = {task["column"]: task["kind"] == "regression" for task in tasks.values()}
    rows = source.rows({name: is_measure for name, is_measure in measured.items() if source.has(name)})
    # Class codes are numbers too, and a feature may repeat them.
    targets = pd.DataFrame({name: _as_numbers(rows[name]) for name in measured if name in rows}, rows.index)
    survey = survey_features(source, rows["image_id"], features, targets)
    if not (features := [name for name in features if name not in survey.copies]):
        raise UserError(f"{data} has no numeric column left to use as a feature.")
    roles = {
        "columns": features,
        "counts": survey.counts,
        "context": matching(settings.features.context, ["lat", *features]),
        "vegetation": list(
            dict.fromkeys([*matching(settings.features.vegetation, features), *filter(_is_plant, features)])
        ),
    }
    log.info("Targets: " + ", ".join(f"{name} ({task['kind']})" for name, task in tasks.items()))
    for line in survey.describe_copies():
        log.info(line)
    described = [name for name in numeric if name not in (*features, *survey.copies)]
    left_out = [name for name in described if not matching([name], [*columns, *request.exclude])]
    for role, names in (roles | {"not features": left_out} if left_out else roles).items():
        title = "Features" if role == "columns" else role.capitalize()
        log.info(
            textwrap.fill(
                f"{title} ({len(names)}): {', '.join(names) or 'none'}", 100, subsequent_indent="  "
            )
        )
    return {
        "transfer.tasks": tasks,
        "transfer.cities.source_count": min(_PROTOCOL_SOURCE_CITIES, -(-rows["city"].nunique() // 2)),
        **{f"transfer.features.{role}": names for role, names in roles.items()},
    }


def snapshot(data: Path, folder: Path, params: Mapping[str, Any], intake: Intake = AS_CONFIGURED) -> Receipt:
    settings = TransferSettings.from_params(params)
    labels = {task.column: task.kind == "regression" for task in settings.tasks.values()}
    first = open_descriptors(folder if any(folder.glob("*")) else data, settings.source)
    # A feature that was added to the settings may come with the new data.
    named = () if settings.features.columns == "all" else settings.features.columns
    features = (
        list(named) or resolve_columns(first.numeric_columns(), settings.features, settings.tasks).features
    )
    composite = [*settings.composite.positive, *settings.composite.reversed]
    usage = Usage(settings.source, features, dict.fromkeys(filter(first.has, composite), True) | labels)
    check_reading(intake.reading, [*ROLES, *usage.labels, *features], column_names(data), data)
    # A role that is left open is filled from all cities.
    chosen = settings.cities
    cities = (*chosen.source, *chosen.target) if chosen.source and chosen.target else ()
    receipt = add_descriptors(usage.open_new(data, intake), folder, usage, intake, cities)
    # Refuse now what would stop the next run, such as a class that is spelt another way in the new table.
    combined = open_descriptors(folder, settings.source)
    resolve_columns(combined.numeric_columns(), settings.features, settings.tasks)
    combined.features(usage.rows(combined)["image_id"].head(1), features)
    return receipt


def _known_targets(source: Descriptors) -> tuple[str, ...]:
    typology = ["typology"] if source.has("typology") or source.has("place") else []
    if targets := (*typology, *[name for name in GREEN_VIEW if source.has(name)][:1]):
        return targets
    raise UserError(f"Name the column of {source.path} to predict, with --target.")


def _tasks(source: Descriptors, targets: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    tasks = {}
    for column in dict.fromkeys(targets):
        numeric = not needs_crosswalk(source, column) and source.is_numeric(column)
        # The task's name is also a folder's.
        name = folder_name(column, "_").strip("_") or "target"
        if name in tasks:
            raise UserError(f"Two targets would both be called {name}. Rename one column.")
        tasks[name] = {
            "column": column,
            "kind": "regression" if numeric else "classification",
            "without_vegetation": _is_green_view(column),
        }
    return tasks


def _is_green_view(name: str) -> bool:
    words = name_words(name)
    rest = set(words) - _AMOUNTS
    return (
        any(map(_GREENERY.fullmatch, words))
        or rest == {"green"}
        or any(word == "green" and following in _AMOUNTS for word, following in pairwise(words))
    )


def _is_plant(name: str) -> bool:
    return _is_green_view(name) or any(map(_PLANTS.fullmatch, name_words(name)))


def _as_numbers(values: pd.Series) -> pd.Series:
    if values.dtype != "category":
        return values
    numbers = pd.to_numeric(values.cat.categories, errors="coerce").to_numpy(dtype=float)
    return pd.Series(np.append(numbers, np.nan)[values.cat.codes], index=values.index)
