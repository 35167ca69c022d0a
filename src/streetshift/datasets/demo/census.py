"""A synthetic census in IBGE's formats, and street images with a planted relation to its outcome."""

import io
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.special import ndtri

from streetshift.datasets.demo.streetscapes import draw_counts, draw_world
from streetshift.datasets.provenance import synthetic_city
from streetshift.runtime.files import write_parquet
from streetshift.tables.polygons import write_geopackage

TRACTS_FILE = "synthetic_setores_CD2022.gpkg"
INCOME_FILE = "synthetic_renda_responsavel_csv.zip"
FCU_FILE = "synthetic_poligonos_FCUs_shp.zip"

_SIRGAS_2000 = "EPSG:4674"
_TRACT_DEGREES = 0.0018
# Municipality code (no state has 99) to south-western corner, in the open Atlantic, and typical income.
_TOWNS = {"9900001": (-38.0, -25.0, 3000.0), "9900002": (-36.0, -24.0, 2700.0)}
# Drives run east along strips about 55 m wide, for about 300 m, and so cross tract borders.
_STRIP_DEGREES, _DRIVE_DEGREES = 0.0005, 0.003
_YEARS = {2016: 0.08, 2018: 0.06, 2019: 0.06, 2020: 0.25, 2021: 0.25, 2022: 0.25, 2023: 0.05}
# Rich and poor streets differ by more than two areas do as a whole; otherwise little could transfer.
_CONTRAST = 3


def write_census(folder: Path, tracts_a_side: int, seed: int, release: str = "2026") -> pd.DataFrame:
    """Write two towns' files. Returns one row a tract: `area`, `shape` and `outcome`, its true income."""
    generator = np.random.default_rng(seed)
    towns = [_town(number, code, tracts_a_side, generator) for number, code in enumerate(_TOWNS, start=1)]
    tracts = pd.concat(towns, ignore_index=True)
    folder.mkdir(parents=True, exist_ok=True)
    write_geopackage(folder / TRACTS_FILE, _published_mesh(tracts.drop(columns="income")))
    _write_zip(folder / INCOME_FILE, {"synthetic_renda.csv": _income_table(tracts, release, generator)})
    _write_zip(folder / FCU_FILE, _settlement_shapefile(tracts))
    return pd.DataFrame(
        {"area": tracts["NM_MUN"], "shape": tracts.geometry.to_numpy(), "outcome": tracts["income"]}
    )


def _town(number: int, code: str, side: int, generator: np.random.Generator) -> gpd.GeoDataFrame:
    """A crooked grid whose neighbours share borders exactly, with rich and poor districts."""
    west, south, typical = _TOWNS[code]
    grid = np.dstack(np.meshgrid(np.arange(side + 1), np.arange(side + 1)))
    nodes = (grid + generator.uniform(-0.25, 0.25, grid.shape)) * _TRACT_DEGREES + [west, south]
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=2).reshape(
        -1, 4, 2
    )
    place = corners.mean(axis=1) / _TRACT_DEGREES
    waves = np.sin(place @ generator.normal(0, 0.5, (2, 8)) + generator.uniform(0, 2 * np.pi, 8)).sum(axis=1)
    wealth = 0.45 * (waves - waves.mean()) / waves.std() + generator.normal(0, 0.2, len(place))
    columns = {
        "CD_SETOR": [f"{code}05{tract:06d}" for tract in range(side**2)],
        "CD_TIPO": np.where(wealth <= np.quantile(wealth, 0.03), "1", "0"),
        "CD_MUN": code,
        "NM_MUN": synthetic_city(number),
        "income": typical * np.exp(wealth),
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.polygons(corners.round(7)), crs=_SIRGAS_2000)


def _published_mesh(tracts: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """As in IBGE's mesh, one key is repeated over two polygons."""
    ring = shapely.get_coordinates(tracts.geometry.iloc[0])
    halves = tracts.iloc[[0, 0]].set_geometry(
        shapely.polygons([ring[[0, 1, 2]], ring[[0, 2, 3]]]), crs=tracts.crs
    )
    return pd.concat([halves, tracts.iloc[1:]], ignore_index=True)


def _income_table(tracts: pd.DataFrame, release: str, generator: np.random.Generator) -> bytes:
    """Some tracts are suppressed (X) and some, uninhabited, are absent."""
    households = generator.integers(60, 400, len(tracts))
    table = (
        pd.DataFrame(
            {
                "V06001": households,
                "V06002": households * 3,
                "V06003": generator.uniform(1, 3, len(tracts)),
                "V06004": tracts["income"],
                "V06005": (0.8 * tracts["income"]) ** 2,
                "V06006": (tracts["income"] * generator.uniform(0.65, 0.85, len(tracts))).round(-1),
            }
        )
        .round(2)
        .astype("str")
    )
    if release == "2025":
        table = table.drop(columns="V06006").replace(r"\.", ",", regex=True)
    chance = generator.random(len(table))
    table[chance < 0.03] = "X"
    table.insert(0, "CD_SETOR", tracts["CD_SETOR"])
    text = io.BytesIO()
    table[chance < 0.98].to_csv(text, sep=";", index=False, encoding="latin-1", lineterminator="\r\n")
    return text.getvalue()


def _settlement_shapefile(tracts: gpd.GeoDataFrame) -> dict[str, bytes]:
    """Each FCU tract is one settlement."""
    poorest = tracts[tracts["CD_TIPO"] == "1"]
    keys = [f"{code}{number:04d}" for number, code in enumerate(poorest["CD_MUN"], start=1)]
    names = [f"Comunidade sintética {key[-4:]}" for key in keys]
    settlements = poorest[["geometry"]].assign(cd_fcu=keys, nm_fcu=names, cd_mun=poorest["CD_MUN"])
    with tempfile.TemporaryDirectory() as scratch:
        settlements.to_file(
            Path(scratch) / "synthetic_fcu.shp", index=False, DBF_DATE_LAST_UPDATE="2000-01-01"
        )
        return {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}


def _write_zip(path: Path, files: dict[str, bytes]) -> None:
    with ZipFile(path, "w") as archive:
        for name, content in files.items():
            # A bare ZipInfo is dated 1980, not now.
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)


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
