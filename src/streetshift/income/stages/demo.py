"""Write the synthetic census and its images."""

from streetshift.datasets.demo.census import write_census, write_images
from streetshift.income import paths
from streetshift.runtime.files import atomic
from streetshift.settings.income import IncomeSettings


def run() -> None:
    demo = IncomeSettings.load().demo
    with atomic(paths.DEMO) as draft:
        tracts = write_census(draft, demo.tracts_a_side, demo.seed)
        write_images(draft / "streetscapes", tracts, demo.images_per_tract, demo.signal, demo.seed)
