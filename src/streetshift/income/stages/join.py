"""Read tracts, outcomes, settlements and images into the study's canonical tables."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streetshift.datasets.demo.census import write_images
from streetshift.datasets.descriptors import open_descriptors
from streetshift.datasets.provenance import synthetic_mark
from streetshift.income.data.tracts import (
    Census,
    choose_features,
    image_reading,
    join_images,
    read_census,
    read_settlements,
)
from streetshift.income.paths import METRICS
from streetshift.runtime.files import write_json
from streetshift.runtime.progress import log
from streetshift.settings.income import SYNTHETIC_IMAGES, Demo, IncomeSettings, Source


def run() -> None:
    settings = IncomeSettings.load()
    census = read_census(settings.source, settings.areas, settings.outcomes)
    for note in census.notes:
        log.info(note)
    settlements = read_settlements(settings.source, census.tracts)
    with _images(settings.source, settings.demo, census, settings.outcomes[0]) as path:
        images = open_descriptors(path, image_reading(settings.source))
        left_out = [*settings.outcomes, settings.source.key_column]
        features = choose_features(images, settings.features.columns, left_out)
        joined, image_counts = join_images(census, settlements, images, features)
    joined.save()
    statuses = census.outcomes.groupby("outcome")["status"]
    report = {
        "tracts": census.tracts.groupby("area").size().to_dict(),
        "polygons": census.mended,
        "outcomes": {name: status.value_counts().sort_index().to_dict() for name, status in statuses},
        "images": image_counts,
        "features": len(features),
    }
    write_json(METRICS / "sources.json", {**synthetic_mark(joined.synthetic), **report})


@contextmanager
def _images(source: Source, demo: Demo, census: Census, outcome: str) -> Iterator[Path]:
    if source.images != SYNTHETIC_IMAGES:
        yield source.path / source.images
        return
    values = census.outcomes[census.outcomes["outcome"] == outcome].set_index("tract_id")["value"]
    tracts = census.tracts.assign(outcome=census.tracts["tract_id"].map(values))
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder), tracts, demo.images_per_tract, demo.signal, demo.seed)
        yield Path(folder)
