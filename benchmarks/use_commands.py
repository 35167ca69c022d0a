"""`predict`, `map` and `audit` as whole commands, on one city's rows and on ten times as many."""

import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.csv
import shapely
from generated_project import generated_project, streetshift
from harness import Measured, state

from streetshift.datasets.demo.streetscapes import draw_counts, draw_world

ROWS = (50_000, 500_000)
ROWS_AN_AREA, AREA_DEGREES = 1000, 0.01
DEMO_SEED = 7
MODEL = "project/models/transfer/green_view/best"
AUDIT = ("--truth", "truth", "--prediction", "prediction")
COMMANDS = {
    "predict, to CSV": ("predict", "table.csv", "--model", MODEL, "--out", "predicted.csv"),
    "predict, unfamiliar rows, to GeoPackage": (
        "predict",
        "strange.csv",
        "--model",
        MODEL,
        "--out",
        "predicted.gpkg",
    ),
    "map, by hexagon": ("map", "predicted.gpkg", "--out", "map"),
    "audit, by area and decile": (
        "audit",
        "judged.csv",
        *AUDIT,
        "--areas",
        "areas.gpkg",
        "--indicator",
        "rent",
    ),
    "audit, by city, without positions": ("audit", "unplaced.csv", *AUDIT),
}


def train(folder: Path) -> None:
    """A network of the default size, briefly: its accuracy does not change what it costs to use."""
    brief = ("transfer.methods=[direct]", "transfer.training.updates=100")
    project = generated_project(folder / "project", 20_000, 7, f"transfer.demo.seed={DEMO_SEED}", *brief)
    for stage in ("prepare", "gate", "fit direct", "best"):
        streetshift(project, "transfer", *stage.split())


def write_inputs(folder: Path, rows: int) -> None:
    """The town grows with its rows, and so do its numbers of hexagons and areas."""
    rng = np.random.default_rng(0)
    corners = np.column_stack(np.divmod(np.arange(rows // ROWS_AN_AREA), 10)) * AREA_DEGREES + 10
    areas = shapely.box(*corners.T, *(corners + AREA_DEGREES).T)
    gpd.GeoDataFrame({"rent": rng.random(len(areas))}, geometry=areas, crs=4326).to_file(
        folder / "areas.gpkg"
    )

    lon, lat = (corners[rng.integers(len(areas), size=rows)] + rng.random((rows, 2)) * AREA_DEGREES).T
    places = pd.DataFrame(
        {"image_id": np.arange(rows), "city": rng.choice([*"ABCDE"], rows), "lat": lat, "lon": lon}
    )
    truth = rng.normal(size=rows)
    # The first seed draws the world that the model was trained in. The second is unlike it throughout.
    for name, seed in (("table.csv", DEMO_SEED), ("strange.csv", 0)):
        counts = draw_counts(rng, draw_world(np.random.default_rng(seed)), rng.integers(5, size=rows), truth)
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(places.join(counts)), folder / name)
    judged = places.assign(truth=truth, prediction=truth + rng.normal(size=rows))
    judged.to_csv(folder / "judged.csv", index=False)
    judged.drop(columns=["lat", "lon"]).to_csv(folder / "unplaced.csv", index=False)


def main(folder: Path) -> None:
    train(folder)
    smaller: dict[str, Measured] = {}
    for rows in ROWS:
        write_inputs(folder, rows)
        for name, arguments in COMMANDS.items():
            measured = streetshift(folder, *arguments)
            growth = measured.seconds / smaller.setdefault(name, measured).seconds
            state(f"{name}: {rows:,} rows", measured, f"{growth:.1f} times as long" if rows > ROWS[0] else "")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
