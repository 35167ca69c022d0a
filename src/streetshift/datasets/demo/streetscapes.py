"""Synthetic Global Streetscapes tables, in the published layout and at any size."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray
from scipy.special import expit

from streetshift.datasets.provenance import synthetic_city
from streetshift.runtime.files import atomic
from streetshift.runtime.progress import track
from streetshift.spatial.sphere import METRES_A_DEGREE, Floats
from streetshift.tables.roles import PERCEPTION, VISTAS_CLASSES

LAND_USES = ("residential", "commercial", "industrial", "green", "transit")
_GREENNESS = np.array([0.3, -0.7, -0.5, 1.6, -0.2])
# Panoptic segmentation gives a "stuff" class one segment at most, so its count is 0 or 1.
_STUFF = (*VISTAS_CLASSES[2:8], *VISTAS_CLASSES[9:19], *VISTAS_CLASSES[24:32])
_LOG_RATES = {"Road": 3, "Sky": 3, "Building": 2, "Vegetation": 2.8, "Sidewalk": 1, "Car": 1, "Pole": 1.2}
_TILE_AT_EQUATOR_M = 2446
_PIXELS = 2048 * 1536
# Three Places365 names a land use, then three that belong to none.
_PLACES = np.array(
    [
        ["residential_neighborhood", "apartment_building", "house"],
        ["downtown", "shopfront", "plaza"],
        ["industrial_area", "construction_site", "loading_dock"],
        ["park", "forest_road", "formal_garden"],
        ["highway", "crosswalk", "parking_lot"],
        ["sky", "car_interior", "church"],
    ]
)


@dataclass(frozen=True)
class World:
    """How land use and greenness show in the counts. Every city shares it, up to its own shift."""

    base: Floats
    by_land_use: Floats
    by_greenness: Floats


def write_streetscapes(
    folder: Path,
    rows: int,
    cities: int,
    missing_share: float,
    file_format: Literal["csv", "parquet"],
    seed: int,
) -> None:
    """Write city by city, so that memory depends on the largest city and not on the total."""
    generator = np.random.default_rng(seed)
    world = draw_world(generator)
    weights = 1 / np.arange(1, cities + 1) ** 0.6
    sizes = np.diff(np.round(np.cumsum([0, *weights]) / weights.sum() * rows).astype(int))
    writer_type = pyarrow.csv.CSVWriter if file_format == "csv" else pyarrow.parquet.ParquetWriter
    with atomic(folder) as draft, ExitStack() as open_files:
        tables = draft / ("data" if file_format == "csv" else "data/parquet")
        tables.mkdir(parents=True)
        writers = {}
        for number, size in enumerate(track(sizes, "Drawing cities", cities), start=1):
            for name, frame in _city_tables(generator, world, number, int(size), missing_share):
                # The real tables do not share a row order.
                table = pa.Table.from_pandas(
                    frame.sample(frac=1, random_state=generator), preserve_index=False
                )
                if name not in writers:
                    writer = writer_type(str(tables / f"{name}.{file_format}"), table.schema)
                    writers[name] = open_files.enter_context(writer)
                writers[name].write_table(table)


def draw_world(generator: np.random.Generator) -> World:
    classes = len(VISTAS_CLASSES)
    # Most classes are rare, as in the real tables.
    base = generator.normal(-2.2, 1.6, classes)
    by_greenness = generator.normal(0, 0.3, classes)
    for name, rate in _LOG_RATES.items():
        base[VISTAS_CLASSES.index(name)] = rate
    by_greenness[[VISTAS_CLASSES.index("Vegetation"), VISTAS_CLASSES.index("Terrain")]] = 0.7
    return World(base, generator.normal(0, 0.5, (len(LAND_USES), classes)), by_greenness)


def draw_drives(generator: np.random.Generator, rows: int, side_m: float) -> pd.DataFrame:
    """`east`, `north` and `sequence` of images along straight drives of very uneven length."""
    sequences = max(2, min(rows // 8, 400))
    weights = generator.lognormal(0, 1, sequences)
    sequence = np.sort(generator.choice(sequences, rows, p=weights / weights.sum()))
    start = generator.uniform(0, side_m, (sequences, 2))
    heading = generator.integers(4, size=sequences) * np.pi / 2 + generator.normal(0, 0.1, sequences)
    length = generator.uniform(50, 500, sequences)
    step = np.column_stack([np.cos(heading), np.sin(heading)]) * length[:, None]
    end = np.clip(start + step, 0, side_m)
    east, north = (start[sequence] + generator.random((rows, 1)) * (end - start)[sequence]).T
    return pd.DataFrame({"east": east, "north": north, "sequence": sequence})


def draw_streets(generator: np.random.Generator, drives: pd.DataFrame) -> tuple[NDArray[np.int64], Floats]:
    """Land use and greenness, which vary smoothly over the city and differ from city to city."""
    positions = drives[["east", "north"]].to_numpy()
    fields = len(LAND_USES) + 1
    waves = np.sin(positions @ generator.normal(0, 1 / 200, (2, fields)) + generator.uniform(0, 6, fields))
    appeal = waves[:, 1:] + generator.normal(0, 0.4, fields - 1) + generator.gumbel(size=waves[:, 1:].shape)
    land_use = appeal.argmax(axis=1)
    noise = generator.normal(generator.normal(0, 0.3), 0.6, len(drives))
    return land_use, _GREENNESS[land_use] + 0.4 * waves[:, 0] + noise


def draw_counts(
    generator: np.random.Generator, world: World, land_use: NDArray[np.int64], greenness: Floats
) -> pd.DataFrame:
    city_shift = generator.normal(0, 0.5, len(VISTAS_CLASSES))
    log_rates = (
        world.base + city_shift + world.by_land_use[land_use] + greenness[:, None] * world.by_greenness
    )
    stuff = np.isin(VISTAS_CLASSES, _STUFF)
    counts = np.empty(log_rates.shape, dtype=np.int32)
    counts[:, stuff] = generator.random((len(counts), stuff.sum())) < expit(log_rates[:, stuff])
    counts[:, ~stuff] = generator.poisson(np.exp(np.minimum(log_rates[:, ~stuff], 3)))
    return pd.DataFrame(counts, columns=list(VISTAS_CLASSES))


def _city_tables(
    generator: np.random.Generator, world: World, number: int, rows: int, missing_share: float
) -> Iterator[tuple[str, pd.DataFrame]]:
    lat, lon = generator.uniform(-45, 45), generator.uniform(-175, 175)
    shrink = np.cos(np.radians(lat))
    drives = draw_drives(generator, rows, _TILE_AT_EQUATOR_M * shrink)
    land_use, greenness = draw_streets(generator, drives)
    counts = draw_counts(generator, world, land_use, greenness)
    serial = pd.Series(np.arange(rows)).astype("str").str.zfill(12)
    keys = pd.DataFrame({"uuid": f"{number:08x}-0000-4000-8000-" + serial, "source": "synthetic"})
    keys["orig_id"] = generator.integers(10**14, 10**16, rows)

    name = synthetic_city(number)
    yield "simplemaps", keys.assign(city=name, city_ascii=name, city_id=number, country="Synthetic")
    metadata = keys.assign(
        lat=lat + drives["north"] / METRES_A_DEGREE,
        lon=lon + drives["east"] / (METRES_A_DEGREE * shrink),
        year=2016 + drives["sequence"] % 8,
        sequence_id=f"drive-{number}-" + drives["sequence"].astype("str"),
    )
    yield "metadata_common_attributes", metadata
    yield "instances", pd.concat([keys, counts], axis=1)
    failed = generator.random(rows) < missing_share
    yield "segmentation", pd.concat([keys, _pixel_counts(counts, greenness, failed)], axis=1)
    scene = np.where(generator.random(rows) < 0.06, len(_PLACES) - 1, land_use)
    yield "places365", keys.assign(place=_PLACES[scene, generator.integers(3, size=rows)])
    pleasant = 0.6 * greenness + 0.5 * (land_use == 1) - 0.8 * (land_use == 2)
    signs = np.where(np.isin(PERCEPTION, ("Boring", "Depressing")), -1, 1)
    scores = 10 * expit(pleasant[:, None] * signs + generator.normal(0, 0.8, (rows, len(PERCEPTION))))
    perception = keys.assign(**dict(zip(PERCEPTION, scores.round(2).T, strict=True)))
    yield "perception", perception[generator.random(rows) >= missing_share]


def _pixel_counts(counts: pd.DataFrame, greenness: Floats, failed: NDArray[np.bool_]) -> pd.DataFrame:
    green = expit(greenness - 1.5) * (counts["Vegetation"] > 0)
    others = counts.assign(Vegetation=0)
    shares = (
        others.div(others.sum(axis=1).clip(lower=1), axis=0).mul(1 - green, axis=0).assign(Vegetation=green)
    )
    pixels = shares.mul(_PIXELS * ~failed, axis=0).astype(np.int32)
    total = pixels.sum(axis=1)
    return pixels.assign(Total=total, green_view_index=pixels["Vegetation"] / total)
