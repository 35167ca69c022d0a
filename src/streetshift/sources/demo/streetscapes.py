"""Synthetic Global Streetscapes tables, in the published layout and at any size."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy.special import expit

from streetshift.runtime.files import atomic
from streetshift.runtime.progress import track
from streetshift.sources.demo.descriptors import (
    Floats,
    World,
    draw_counts,
    draw_drives,
    draw_streets,
    draw_world,
)
from streetshift.sources.synthetic import synthetic_city
from streetshift.sources.vocabulary import PERCEPTION

_TILE_AT_EQUATOR_M = 2446
_METRES_A_DEGREE = 111_195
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
        lat=lat + drives["north"] / _METRES_A_DEGREE,
        lon=lon + drives["east"] / (_METRES_A_DEGREE * shrink),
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


def _pixel_counts(
    counts: pd.DataFrame, greenness: Floats, failed: np.typing.NDArray[np.bool_]
) -> pd.DataFrame:
    green = expit(greenness - 1.5) * (counts["Vegetation"] > 0)
    others = counts.assign(Vegetation=0)
    shares = (
        others.div(others.sum(axis=1).clip(lower=1), axis=0).mul(1 - green, axis=0).assign(Vegetation=green)
    )
    pixels = shares.mul(_PIXELS * ~failed, axis=0).astype(np.int32)
    total = pixels.sum(axis=1)
    return pixels.assign(Total=total, green_view_index=pixels["Vegetation"] / total)
