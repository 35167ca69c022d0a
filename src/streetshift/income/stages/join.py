"""Read tracts, outcomes, settlements and images into the study's canonical tables."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import shapely

from streetshift.datasets.demo.census import write_images
from streetshift.datasets.descriptors import Descriptors, open_descriptors
from streetshift.datasets.provenance import is_synthetic, synthetic_mark
from streetshift.errors import UserError
from streetshift.income import paths
from streetshift.income.data.dataset import Joined
from streetshift.income.data.tracts import (
    Census,
    choose_features,
    image_reading,
    key_at,
    read_census,
    read_settlements,
)
from streetshift.runtime.files import write_json
from streetshift.runtime.progress import log
from streetshift.settings.income import SYNTHETIC_IMAGES, Demo, IncomeSettings, Source


def run() -> None:
    joined, counts = join(IncomeSettings.load())
    joined.save()
    write_json(paths.SOURCES, {**synthetic_mark(joined.synthetic), **counts})


def join(settings: IncomeSettings) -> tuple[Joined, dict[str, object]]:
    """The canonical tables, and counts of what the source's files held."""
    census = read_census(settings.source, settings.areas, settings.outcomes)
    for note in census.notes:
        log.info(note)
    settlements = read_settlements(settings.source, census.tracts)
    with _images(settings.source, settings.demo, census, settings.outcomes[0]) as path:
        images = open_descriptors(path, image_reading(settings.source))
        left_out = [*settings.outcomes, settings.source.key_column]
        features = choose_features(images, settings.features.columns, left_out)
        joined, image_counts = _join_images(census, settlements, images, features)
    statuses = census.outcomes.groupby("outcome")["status"]
    return joined, {
        "tracts": census.tracts.groupby("area").size().to_dict(),
        "polygons": census.mended,
        "outcomes": {name: status.value_counts().sort_index().to_dict() for name, status in statuses},
        "images": image_counts,
        "features": len(features),
    }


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


def _join_images(
    census: Census, settlements: pd.Series | None, source: Descriptors, features: Sequence[str]
) -> tuple[Joined, dict[str, int]]:
    """The canonical tables, and how many of the source's images went where."""
    tracts = census.tracts.set_index("tract_id")
    rows = source.rows({})
    usable = rows[rows["described"]].dropna(subset=["lat", "lon"])
    images = usable.assign(tract_id=key_at(usable, tracts["shape"])).dropna(subset="tract_id")
    if images.empty:
        raise UserError(
            f"None of the {len(rows):,} images in {source.path} has features and lies in a tract, such as "
            f"the one at latitude {tracts['lat'].iloc[0]:.3f}, longitude {tracts['lon'].iloc[0]:.3f}. "
            "Do they cover the same place? Are latitude and longitude swapped?"
        )
    boundaries = pd.Series(dtype=object) if settlements is None else settlements
    images = images.assign(settlement_id=key_at(images, boundaries)).reset_index(drop=True)
    joined = Joined(
        tracts=census.tracts.drop(columns="shape").assign(wkb=shapely.to_wkb(tracts["shape"].to_numpy())),
        outcomes=census.outcomes,
        images=images.drop(columns=["city", "described"]).astype({"sequence_id": "str"}),
        features=source.features(images["image_id"], features),
        settlements=_settlement_areas(boundaries, tracts),
        ranges=census.ranges,
        has_settlement_boundaries=settlements is not None,
        synthetic=is_synthetic([*images["city"].unique(), *tracts["area"].unique()]),
    )
    return joined, {
        "in_tracts": len(images),
        "outside_tracts": len(usable) - len(images),
        "without_position_or_features": len(rows) - len(usable),
    }


def _settlement_areas(boundaries: pd.Series, tracts: pd.DataFrame) -> pd.DataFrame:
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(boundaries.to_numpy())).T
    areas = key_at(pd.DataFrame({"lat": lat, "lon": lon}), tracts["shape"]).map(tracts["area"])
    return pd.DataFrame({"settlement_id": boundaries.index, "area": areas}, dtype="str").dropna()
