"""Setting up the transfer study for a user's descriptors."""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streetshift.errors import UserError
from streetshift.project.request import Request
from streetshift.settings.transfer import TransferSettings
from streetshift.sources.descriptors import Descriptors, likely_counts, open_descriptors
from streetshift.sources.names import matching
from streetshift.sources.roles import eligible_features
from streetshift.sources.vocabulary import GREEN_VIEW
from streetshift.transfer.preparation.columns import resolve_columns
from streetshift.transfer.preparation.corpus import needs_crosswalk

SOURCE_KEY = "transfer.source.path"

_PLANTS = ("tree", "grass", "plant", "palm", "flower", "field")
_PROTOCOL_SOURCE_CITIES = 7


def configure(data: Path, request: Request, params: Mapping[str, Any]) -> dict[str, object]:
    settings = TransferSettings.from_params(params)
    source = open_descriptors(data, settings.source)
    tasks = _tasks(source, request.targets or _known_targets(source))
    numeric = source.numeric_columns()
    if unknown := [name for name in request.exclude if not (source.has(name) or matching([name], numeric))]:
        raise UserError(f"--exclude {unknown[0]}: {data} has no such column.")
    features = eligible_features(numeric, [*request.exclude, *tasks, *(t["column"] for t in tasks.values())])
    if not features:
        raise UserError(f"{data} has no numeric column left to use as a feature.")

    rows = source.rows({})
    roles = {
        "columns": features,
        "counts": likely_counts(source, rows["image_id"], features),
        "context": matching(settings.features.context, ["lat", *features]),
        "vegetation": matching([*settings.features.vegetation, *_PLANTS], features),
    }
    print("Targets:", ", ".join(f"{name} ({task['kind']})" for name, task in tasks.items()))
    for role, names in roles.items():
        title = "Features" if role == "columns" else role.capitalize()
        print(
            textwrap.fill(
                f"{title} ({len(names)}): {', '.join(names) or 'none'}", 100, subsequent_indent="  "
            )
        )
    return {
        "transfer.tasks": tasks,
        "transfer.cities.source_count": min(_PROTOCOL_SOURCE_CITIES, -(-rows["city"].nunique() // 2)),
        **{f"transfer.features.{role}": names for role, names in roles.items()},
    }


def snapshot(data: Path, folder: Path, params: Mapping[str, Any]) -> None:
    settings = TransferSettings.from_params(params)
    source = open_descriptors(data, settings.source)
    if any(folder.iterdir()) and type(open_descriptors(folder, settings.source)) is not type(source):
        raise UserError("Plain tables and Global Streetscapes tables cannot share a project.")
    # A role that is left open is filled from all cities.
    chosen = settings.cities
    source.snapshot(folder, (*chosen.source, *chosen.target) if chosen.source and chosen.target else ())
    # Refuse now what would stop the next run, such as one id in two tables or a table without a feature.
    combined = open_descriptors(folder, settings.source)
    roles = resolve_columns(combined.numeric_columns(), settings.features, settings.tasks)
    targets = {task.column: task.kind == "regression" for task in settings.tasks.values()}
    rows = combined.rows({name: numeric for name, numeric in targets.items() if combined.has(name)})
    combined.features(rows["image_id"].head(1), roles.features)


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
        name = re.sub(r"\W+", "_", column).strip("_") or "target"
        if name in tasks:
            raise UserError(f"Two targets would both be called {name}. Rename one column.")
        tasks[name] = {
            "column": column,
            "kind": "regression" if numeric else "classification",
            "without_vegetation": bool(matching([column], GREEN_VIEW)),
        }
    return tasks
