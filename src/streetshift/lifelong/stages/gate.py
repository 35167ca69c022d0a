"""Stage: check the prepared photos before anything is trained on them."""

from streetshift.gates.suites import pass_gate
from streetshift.lifelong import paths
from streetshift.lifelong.data.facts import gather_facts
from streetshift.runtime.files import read_json, read_parquet
from streetshift.settings.photos import PhotoSettings


def run() -> None:
    dataset = read_json(paths.DATASET)
    facts = gather_facts(
        images=read_parquet(paths.IMAGES),
        votes=read_parquet(paths.VOTES),
        manifest=read_parquet(paths.MANIFEST),
        rated=read_parquet(paths.RATED_IMAGES),
        source_votes=read_parquet(paths.RATED_VOTES),
        cities=dataset["cities"],
        settings=PhotoSettings.load(),
    )
    pass_gate("lifelong", facts, synthetic=dataset["synthetic"])
