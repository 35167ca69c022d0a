"""Synthetic street images inside any tracts, with a planted relation to the tracts' outcome."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.special import ndtri

from streetshift.runtime.files import write_parquet
from streetshift.sources.demo.descriptors import draw_counts, draw_world
from streetshift.sources.synthetic import synthetic_city

# Drives run east along strips about 55 m wide, for about 300 m, and so cross tract borders.
_STRIP_DEGREES, _DRIVE_DEGREES = 0.0005, 0.003
_YEARS = {2016: 0.08, 2018: 0.06, 2019: 0.06, 2020: 0.25, 2021: 0.25, 2022: 0.25, 2023: 0.05}
# Rich and poor streets differ by more than two areas do as a whole; otherwise little could transfer.
_CONTRAST = 3


def write_images(folder: Path, tracts: pd.DataFrame, images_per_tract: int, signal: float, seed: int) -> None:
    """Write Global Streetscapes tables for tracts with `area`, `shape` and `outcome`.

    `signal` is the correlation between how a tract's streets look and the normal score of its outcome.
    At zero the images owe nothing to the outcome. Each area also looks different as a whole.
    """
    generator = np.random.default_rng([seed, 1])
    world = draw_world(generator)
    scores = ndtri(tracts["outcome"].rank() / (tracts["outcome"].count() + 1)).fillna(0)
    look = signal * scores + np.sqrt(1 - signal**2) * generator.normal(size=len(tracts))
    places, counts = [], []
    for number, (_, members) in enumerate(tracts.groupby("area"), start=1):
        images = _drive_through(members["shape"], images_per_tract, generator)
        images["sequence_id"] = f"drive-{number}-" + images["sequence_id"].astype("str")
        places.append(images.assign(city=synthetic_city(number), city_id=number))
        seen = _CONTRAST * look[images["tract"]].to_numpy() + generator.normal(0, 0.5, len(images))
        counts.append(draw_counts(generator, world, np.zeros(len(images), dtype=np.int64), seen))
    rows = pd.concat(places, ignore_index=True)
    keys = pd.DataFrame({"uuid": [f"00000000-0000-4000-8000-{row:012d}" for row in rows.index]})
    tables = {
        "simplemaps": rows[["city", "city_id"]],
        "metadata_common_attributes": rows[["lat", "lon", "year", "sequence_id"]],
        "instances": pd.concat(counts, ignore_index=True),
    }
    for name, table in tables.items():
        write_parquet(
            folder / f"{name}.parquet", keys.assign(source="synthetic", orig_id=rows.index).join(table)
        )


def _drive_through(shapes: pd.Series, images_per_tract: int, generator: np.random.Generator) -> pd.DataFrame:
    sizes = 1 + generator.poisson(images_per_tract * generator.lognormal(0, 0.4, len(shapes)))
    points = gpd.GeoSeries(shapes).sample_points(sizes, rng=generator)
    positions, owner = shapely.get_coordinates(points.to_numpy(), return_index=True)
    lon, lat = positions.T
    strip = lat // _STRIP_DEGREES
    # Each strip's drives start elsewhere, or their ends would line up into a wall that no drive crosses.
    stretch = (lon / _DRIVE_DEGREES + 0.37 * strip) // 1
    drives, drive = np.unique(np.column_stack([strip, stretch]), axis=0, return_inverse=True)
    years = generator.choice(list(_YEARS), len(drives), p=list(_YEARS.values()))
    return pd.DataFrame(
        {"tract": shapes.index[owner], "lat": lat, "lon": lon, "sequence_id": drive, "year": years[drive]}
    )
