"""The transfer study's tables, cut down to one task."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from streetshift.report.evidence import Pairing
from streetshift.report.results import Results, where
from streetshift.settings.transfer import PRIMARY, TransferSettings

_TABLES = (
    *("methods", "paired", "per_city", "spatial", "label_budgets", "sensitivities", "selection", "confusion"),
)
_OPTIONAL_TABLES = ("target_variance", "class_support", "trust", "calibration")


@dataclass(frozen=True)
class TaskResults:
    name: str
    # The one on which the deployed model was chosen. Figures and findings use it; tables have all.
    metric: str
    pairing: Pairing
    tables: dict[str, pd.DataFrame]

    def table(self, name: str) -> pd.DataFrame:
        return where(self.tables[name], task=self.name) if len(self.tables[name]) else self.tables[name]

    def scores(self, name: str) -> pd.DataFrame:
        return where(self.table(name), metric=self.metric)

    @cached_property
    def by_city(self) -> pd.DataFrame:
        """The primary scores: one row a target city, and one column a method."""
        rows = where(self.scores("per_city"), analysis=PRIMARY)
        return rows.pivot(index="city", columns="method", values="value")

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """For each `budget` of labels, what `calibrate` changes in the deployed model's score."""
        trials = self.table("calibration")
        rows = []
        for budget, group in self.scores("calibration").groupby("budget") if len(trials) else ():
            cities = group.set_index("city")
            levels = cities[["before", "after"]].mean().to_dict()
            change = self.pairing.difference(cities["after"], cities["before"]).to_dict()
            rows.append({"budget": budget, "metric": self.metric} | levels | change)
        return pd.DataFrame(rows)

    @property
    def deployed(self) -> str | None:
        """The method behind `best`."""
        return next(iter(where(self.table("selection"), chosen=True).get("method", ())), None)


def read_tasks(results: Results, settings: TransferSettings) -> list[TaskResults]:
    tables = {name: results.table(f"transfer/{name}", text=("predicted",)) for name in _TABLES}
    tables |= {name: results.optional_table(f"transfer/{name}") for name in _OPTIONAL_TABLES}
    pairing = Pairing(settings.bootstrap.resamples, settings.bootstrap.seed)
    return [
        TaskResults(name, getattr(settings.selection, task.kind), pairing, tables)
        for name, task in settings.tasks.items()
    ]
