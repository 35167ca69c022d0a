"""Features, counts and context: the settings resolved against the source's columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from streetshift.errors import UserError
from streetshift.settings.transfer import Features, Task
from streetshift.sources.names import matching
from streetshift.sources.roles import eligible_features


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
