"""The specified sensitivities (protocol sections 2 and 4). They are checks, never a search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from streetshift.errors import NotEstimable, UserError
from streetshift.gates.receipt import require_passed
from streetshift.runtime.progress import log
from streetshift.runtime.shards import is_shard
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, Sensitivity, TransferSettings
from streetshift.tables.names import matching
from streetshift.transfer.data.dataset import COMPOSITE, TableDataset
from streetshift.transfer.fitting import Fit, plan_method, run_fits
from streetshift.transfer.results.predictions import Outcome, write_run


def run(name: Sensitivity) -> None:
    require_passed("transfer")
    settings, compute, dataset = TransferSettings.load(), Compute.load(), TableDataset.load()
    outcomes = fit(settings, compute, dataset, name)
    # A shard gets this far only if there was nothing to fit.
    if not is_shard():
        write_run(f"sensitivity-{name}", outcomes, synthetic=dataset.synthetic)


def fit(
    settings: TransferSettings, compute: Compute, dataset: TableDataset, name: Sensitivity
) -> Sequence[Outcome]:
    """A sensitivity that does not apply has one outcome, whose status says why."""
    if name not in get_args(Sensitivity):
        raise UserError(f"There is no sensitivity {name}. Choose from {', '.join(get_args(Sensitivity))}.")
    plan: Callable[[], Iterator[Fit]] = getattr(_Planner(settings, compute, dataset), name)
    try:
        if not (fits := list(plan())):
            raise NotEstimable("not applicable: transfer.sensitivities leaves nothing to vary")
    except NotEstimable as obstacle:
        log.info(f"{name}: {obstacle}")
        return [Outcome({"status": str(obstacle)})]
    return run_fits(fits, dataset, f"Checking {name}", compute)


@dataclass(frozen=True)
class _Planner:
    """One method for each `Sensitivity`, which gives its fits."""

    settings: TransferSettings
    compute: Compute
    dataset: TableDataset

    def coefficients(self) -> Iterator[Fit]:
        for coefficient in self.settings.sensitivities.coefficients:
            yield from self._with_coefficient(coefficient, f"{coefficient:g}")

    def zero_alignment(self) -> Iterator[Fit]:
        """The target still passes through BatchNorm, so this is what that exposure does alone."""
        return self._with_coefficient(0.0, "0")

    def short_budgets(self) -> Iterator[Fit]:
        for planned in self._on_check_cities():
            for updates in self.settings.sensitivities.updates:
                schedule = planned.run.schedule.model_copy(update={"updates": updates})
                yield replace(planned, run=replace(planned.run, schedule=schedule), variant=str(updates))

    def vegetation(self) -> Iterator[Fit]:
        every_feature = self.dataset.features
        tasks = [name for name in self.settings.tasks if self.dataset.tasks[name].features != every_feature]
        if not tasks:
            raise NotEstimable("not applicable: no task leaves out vegetation columns that the data has")
        for planned in plan_method(self.settings, self.compute, self.dataset, "direct", tasks=tasks):
            yield replace(planned, features=tuple(every_feature), variant="added back")

    def composite(self) -> Iterator[Fit]:
        if COMPOSITE not in self.dataset.tasks:
            raise NotEstimable("not applicable: the data lacks a dimension listed in transfer.composite")
        for method in ("constant", "direct"):
            yield from plan_method(self.settings, self.compute, self.dataset, method, tasks=[COMPOSITE])

    def _on_check_cities(self) -> Iterator[Fit]:
        """The listed cities if all are targets, or else the three largest targets; the first seed."""
        wanted, targets = self.settings.sensitivities.cities, self.dataset.with_role(PRIMARY, "target")
        found = matching(wanted, targets)
        cities = found if wanted and len(found) == len(wanted) else targets[:3]
        seeds = self.settings.seeds[:1]
        for method in self.settings.sensitivities.methods:
            yield from plan_method(
                self.settings, self.compute, self.dataset, method, seeds=seeds, cities=cities
            )

    def _with_coefficient(self, coefficient: float, variant: str) -> Iterator[Fit]:
        for planned in self._on_check_cities():
            names = [name for name in type(planned.options).model_fields if name.endswith("coefficient")]
            if names:
                options = planned.options.model_copy(update=dict.fromkeys(names, coefficient))
                yield replace(planned, options=options, variant=variant)
