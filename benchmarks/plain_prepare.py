"""What `streetshift transfer prepare` does under its default settings, in pandas and GeoPandas.

Run by prepare.py, as: python plain_prepare.py TABLES CROSSWALK OUT buffer|dwithin
"""

import json
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

EARTH_RADIUS_M, COLUMN_M, HELD_OUT_SHARE, BUFFER_M, SEED, SOURCES = 6_371_008.8, 1000, 0.3, 100.001, 42, 3
CAPS = {"source_train": 2000, "source_val": 1000, "target_adapt": 2000, "target_test": 5000}
SIGNS = pd.Series({"Beautiful": 1, "Lively": 1, "Safe": 1, "Wealthy": 1, "Boring": -1, "Depressing": -1})
TASKS = ["typology", "green_view", "perception_composite"]


def read_and_join(tables: Path, crosswalk: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    def read(name: str, columns: list[str]) -> pd.DataFrame:
        return pd.read_csv(tables / f"{name}.csv", usecols=["uuid", *columns], engine="pyarrow")

    features = read("instances", list(pd.read_csv(tables / "instances.csv", nrows=0).columns[3:]))
    rows = read("simplemaps", ["city"])
    for name, columns in {
        "metadata_common_attributes": ["lat", "lon", "sequence_id", "year"],
        "segmentation": ["Total", "green_view_index"],
        "places365": ["place"],
        "perception": list(SIGNS.index),
    }.items():
        rows = rows.merge(read(name, columns), on="uuid", how="left")
    rows = rows.merge(features[["uuid"]], on="uuid").sort_values("uuid", ignore_index=True)
    scenes = pd.read_csv(crosswalk)
    classes = dict(zip(scenes["scene"].str.split("/").str[0], scenes["typology"], strict=True))
    rows["typology"] = rows.pop("place").map(classes)
    rows["green_view"] = rows.pop("green_view_index").where(rows.pop("Total") > 0)
    return rows, features


def split_city(city: pd.DataFrame, join: str) -> pd.Series:
    # The same plane as ours, so that the columns fall in the same places.
    lat, lon = np.radians(city["lat"]), np.radians(city["lon"])
    x, y, z = map(np.median, (np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)))
    centre = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    sphere = f"+R={EARTH_RADIUS_M}"
    points = gpd.GeoDataFrame(
        geometry=gpd.points_from_xy(city["lon"], city["lat"]), index=city.index, crs=f"+proj=longlat {sphere}"
    ).to_crs(f"+proj=ortho +lat_0={centre[0]} +lon_0={centre[1]} {sphere}")
    east = points.geometry.x
    column = (east - east.min()) // COLUMN_M
    shares = column.value_counts(normalize=True).sort_index(ascending=False).cumsum().iloc[:-1]
    held = column >= (shares - HELD_OUT_SHARE).abs().idxmin()
    side = pd.Series(np.where(held, "held_out", "fit"), index=city.index)
    side[~held & city["sequence_id"].isin(city.loc[held, "sequence_id"].unique())] = "excluded"
    fit, held_out = points[side == "fit"], points[held]
    if join == "dwithin":
        pairs = fit.sjoin(held_out, predicate="dwithin", distance=BUFFER_M)
    else:
        # A buffer is a polygon inside its circle. Draw it a little wide, and measure the rows at its rim.
        pairs = fit.sjoin(held_out.set_geometry(held_out.buffer(BUFFER_M * 1.002)))
        xy = points.get_coordinates()
        gaps = xy.loc[pairs.index].to_numpy() - xy.loc[pairs["index_right"]].to_numpy()
        pairs = pairs[np.hypot(*gaps.T) <= BUFFER_M]
    side[pairs.index.unique()] = "excluded"
    return side


def partition(rows: pd.DataFrame, join: str) -> pd.Series:
    side = pd.concat(split_city(city, join) for _, city in rows.groupby("city")).reindex(rows.index)
    labelled = rows[["typology", "green_view"]].notna().any(axis=1)
    sources = labelled.groupby(rows["city"]).sum().nlargest(SOURCES).index
    names = np.where(
        rows["city"].isin(sources),
        side.map({"fit": "source_train", "held_out": "source_val"}),
        side.map({"fit": "target_adapt", "held_out": "target_test"}),
    )
    keys = pd.util.hash_array(rows["uuid"].to_numpy(object), hash_key=f"{SEED:016x}", categorize=False)
    ranked = rows[["city"]].assign(name=names, unlabelled=~labelled, key=keys).dropna()
    ranked = ranked.sort_values(["unlabelled", "key"])
    kept = ranked.groupby(["city", "name"]).cumcount() < ranked["name"].map(CAPS)
    return ranked.loc[kept, "name"].reindex(rows.index)


def main(tables: Path, crosswalk: Path, out: Path, join: str) -> None:
    rows, features = read_and_join(tables, crosswalk)
    rows["partition"] = partition(rows, join)
    missing = rows[["typology", "green_view", "Safe"]].isna().add_suffix("_missing")
    manifest = rows[["uuid", "city", "lat", "lon", "partition"]].join(missing)
    manifest.to_parquet(out / "manifest.parquet", compression="zstd")

    rows = rows.dropna(subset="partition").merge(features, on="uuid")
    is_training = rows["partition"] == "source_train"
    scores = rows[SIGNS.index] * SIGNS
    standard = (scores - scores[is_training].mean()) / scores[is_training].std(ddof=0)
    rows["perception_composite"] = standard.mean(axis=1, skipna=False)
    rows = rows.drop(columns=SIGNS.index).rename(columns={"uuid": "image_id"})
    rows.to_parquet(out / "primary.parquet", compression="zstd")
    for task in TASKS:
        logged = np.log1p(rows.loc[is_training & rows[task].notna(), features.columns[1:]])
        fitted = {"median": logged.median(), "mean": logged.mean(), "scale": logged.std(ddof=0)}
        (out / f"{task}.json").write_text(json.dumps(pd.DataFrame(fitted).to_dict("index")))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), sys.argv[4])
