"""The fits that an analysis consists of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from streetshift.runtime.imports import importing
from streetshift.settings.base import Section
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.method import Access, Run
from streetshift.transfer.methods import get_method


@dataclass(frozen=True)
class Fit:
    setting: str
    task: str
    features: tuple[str, ...]
    method: str
    options: Section
    run: Run
    # None for a source-only fit, which is made once and scored on every target.
    city: str | None
    # What sets this fit apart within its analysis, such as a coefficient.
    variant: str = ""
    # Set for a continuation of the saved fit of `method`.
    budget: int | None = None


def plan_method(
    settings: TransferSettings,
    compute: Compute,
    dataset: Dataset,
    name: str,
    setting: str = PRIMARY,
    *,
    tasks: Iterable[str] | None = None,
    seeds: Iterable[int] | None = None,
    cities: Iterable[str] | None = None,
) -> Iterator[Fit]:
    """One method's fits; by default for every task, seed and target city."""
    with importing():
        method = get_method(name)
    options = method.options.parse(settings.options.get(name, {}), f"transfer.options.{name}")
    targets = list(dataset.with_role(setting, "target") if cities is None else cities)
    chosen_seeds = list(settings.seeds if seeds is None else seeds)
    for task in settings.tasks if tasks is None else tasks:
        for seed in chosen_seeds if method.seeded else chosen_seeds[:1]:
            run = Run(seed, settings.network, settings.training, compute.device, compute.precision)
            for city in [None] if method.access is Access.SOURCE else targets:
                yield Fit(setting, task, tuple(dataset.tasks[task].features), name, options, run, city)
