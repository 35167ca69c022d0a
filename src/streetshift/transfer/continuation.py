"""Limited-label continuation and its zero-label control (protocol section 5)."""

from collections.abc import Iterator
from dataclasses import replace

from streetshift.errors import UserError
from streetshift.settings.compute import Compute
from streetshift.settings.transfer import PRIMARY, TransferSettings
from streetshift.transfer.dataset import Dataset
from streetshift.transfer.method import Access
from streetshift.transfer.methods import get_method
from streetshift.transfer.neural import network
from streetshift.transfer.plan import Fit, plan_method


def plan_continuation(
    settings: TransferSettings, compute: Compute, dataset: Dataset, parent: str
) -> Iterator[Fit]:
    method = get_method(parent)
    if method.predict is not network.predict or method.access is Access.LOCAL:
        raise UserError(
            f"params.yaml: transfer.continuation.parents: {parent} is not a source-trained network."
        )
    for fit in plan_method(settings, compute, dataset, parent):
        run = replace(fit.run, schedule=settings.continuation.training)
        for city in [fit.city] if fit.city else dataset.with_role(PRIMARY, "target"):
            for budget in (0, *settings.continuation.budgets):
                yield replace(fit, run=run, city=city, variant=str(budget), budget=budget)
