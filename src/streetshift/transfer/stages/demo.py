"""Write the synthetic Global Streetscapes tables."""

from pathlib import Path

from streetshift.datasets.demo.streetscapes import write_streetscapes
from streetshift.settings.transfer import TransferSettings


def run() -> None:
    demo = TransferSettings.load().demo
    write_streetscapes(
        Path("data/demo/transfer"), demo.rows, demo.cities, demo.missing_share, demo.format, demo.seed
    )
