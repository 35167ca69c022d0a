"""Stage: check the prepared photos before anything is trained on them."""

import pandas as pd

from streetshift.gates.suites import pass_gate
from streetshift.lifelong.data import layout
from streetshift.lifelong.data.facts import gather_facts
from streetshift.runtime.files import read_json
from streetshift.settings.photos import PhotoSettings


def run() -> None:
    dataset = read_json(layout.DATASET)
    facts = gather_facts(
        images=pd.read_parquet(layout.IMAGES),
        votes=pd.read_parquet(layout.VOTES),
        manifest=pd.read_parquet(layout.MANIFEST),
        rated=pd.read_parquet(layout.RATED_IMAGES),
        cities=dataset["cities"],
        settings=PhotoSettings.load(),
    )
    pass_gate("lifelong", facts, synthetic=dataset["synthetic"])
