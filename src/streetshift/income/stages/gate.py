"""Check the prepared files against the suites."""

from streetshift.gates.suites import pass_gate
from streetshift.income.data.dataset import Joined, load_splits
from streetshift.income.data.facts import gather_facts
from streetshift.settings.income import IncomeSettings


def run() -> None:
    settings, joined = IncomeSettings.load(), Joined.load()
    facts = gather_facts(joined, load_splits(), settings.partition, settings.exact_counts)
    pass_gate("income", facts, synthetic=joined.synthetic)
