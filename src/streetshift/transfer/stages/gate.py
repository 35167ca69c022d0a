"""Check the prepared files against the suites."""

from streetshift.gates.suites import pass_gate
from streetshift.settings.transfer import TransferSettings
from streetshift.transfer.data.dataset import TableDataset
from streetshift.transfer.data.facts import gather_facts


def run() -> None:
    dataset = TableDataset.load()
    pass_gate("transfer", gather_facts(TransferSettings.load(), dataset), synthetic=dataset.synthetic)
