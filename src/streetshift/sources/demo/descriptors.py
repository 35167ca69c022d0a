"""Synthetic streets: drives through a city, and what a segmentation model would count along them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from streetshift.sources.vocabulary import VISTAS_CLASSES

Floats = NDArray[np.float64]

LAND_USES = ("residential", "commercial", "industrial", "green", "transit")
_GREENNESS = np.array([0.3, -0.7, -0.5, 1.6, -0.2])
# Panoptic segmentation gives a "stuff" class one segment at most, so its count is 0 or 1.
_STUFF = (*VISTAS_CLASSES[2:8], *VISTAS_CLASSES[9:19], *VISTAS_CLASSES[24:32])
_LOG_RATES = {"Road": 3, "Sky": 3, "Building": 2, "Vegetation": 2.8, "Sidewalk": 1, "Car": 1, "Pole": 1.2}


@dataclass(frozen=True)
class World:
    """How land use and greenness show in the counts. Every city shares it, up to its own shift."""

    base: Floats
    by_land_use: Floats
    by_greenness: Floats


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
