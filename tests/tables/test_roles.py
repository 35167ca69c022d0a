"""Which column is the key, the place, a feature or a position."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.tables.locations import read_locations
from streetshift.tables.polygons import read_layer
from streetshift.tables.roles import VISTAS_CLASSES, eligible_features, find_key
from streetshift.tables.table import Table, read_table

ROWS = 48
RANDOM = np.random.default_rng(0)
MEASURES = {"sky": RANDOM.random(ROWS), "pixels": RANDOM.permutation(9000)[:ROWS]}
CODES = [f"a{number:x}9" for number in RANDOM.permutation(ROWS)]


def table(**columns):
    return Table(Path("t.csv"), pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        ({"FID": range(ROWS), "filename_key": 9 * 10**14 + MEASURES["pixels"]}, "filename_key"),
        ({"OBJECTID": range(ROWS), "Aufnahme": CODES}, "Aufnahme"),
        ({"FID": range(ROWS)}, "FID"),
        ({"Nummer": MEASURES["pixels"] + 1}, "Nummer"),
        ({"panoID": CODES}, "panoID"),
        ({"filename": CODES, "other_id": CODES}, "filename"),
        ({"pano_id": np.repeat(range(12), 4)}, None),
        ({}, None),
    ],
)
def test_a_key_of_any_name_is_found_and_a_measure_is_none(columns, key):
    assert find_key(table(**columns, **MEASURES)) == key


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_unnamed_index_is_the_key_unless_it_numbers_rows(tmp_path, name):
    for index, key in ((CODES, "key"), (RANDOM.permutation(ROWS), None)):
        rows = pd.DataFrame({"sky": MEASURES["sky"]}, index=index)
        rows.to_csv(tmp_path / name) if name.endswith("csv") else rows.to_parquet(tmp_path / name)
        read = read_table(tmp_path / name)
        assert find_key(read) == key and (not key or read.text(key).tolist() == CODES)


def test_what_describes_the_camera_is_no_feature_and_what_describes_the_street_is():
    camera = ["heading", "is_pano", "pitch", "CompassAngle", "GPSAltitude", "img_width", "MAPOrientation"]
    camera += ["camera_type", "computed_rotation", "FocalLength", "panoID", "capture_time", "cam_yaw_deg"]
    camera += ["osmid", "segmentid", "zipcode", "POINT_X", "utm_y", "fold", "safe_std"]
    camera += ["is_360", "hdg", "capture_month", "utm_e", "northing_m", "local_time", "survey_date"]
    street = [
        *VISTAS_CLASSES,
        "camera_count",
        "travel_time",
        "built_year",
        "date_palm",
        "load_bearing_wall",
        "key_buildings",
        "humid",
        "street_width",
        "building_height",
        "speed_limit",
        "football_pitch",
        "keyboard",
    ]
    assert eligible_features([*camera, *street], []) == street


@pytest.mark.parametrize("name", ["pano_id", "panoid", "LocationID", "Standort", "sample_point"])
def test_photos_of_one_place_share_a_sequence(name):
    places = np.tile([f"p{number}" for number in range(12)], 4)
    rows = read_locations(
        table(image_id=CODES, city="A", weather=["sun", "rain"] * 24, **{name: places}), need_positions=False
    )
    assert (pd.factorize(rows["sequence_id"])[0] == pd.factorize(places)[0]).all()


def test_a_place_in_two_sequences_joins_them():
    rows = table(
        image_id=CODES[:7],
        city="A",
        sequence=["a", "b", "b", "c", None, None, None],
        pano_id=["p", "p", "q", "r", "q", "s", None],
    )
    found = read_locations(rows, need_positions=False)["sequence_id"].fillna("")
    assert found.tolist() == ["a", "a", "a", "c", "a", "pano_id A/s", ""]


def test_panoramas_of_one_point_stay_together():
    rows = table(image_id=CODES, city="A", pano_id=np.repeat(range(24), 2), point_id=np.repeat(range(8), 6))
    found = read_locations(rows, need_positions=False)["sequence_id"]
    assert (pd.factorize(found)[0] == np.repeat(range(8), 6)).all()


def test_a_column_of_few_large_groups_is_no_place():
    rows = table(
        image_id=CODES,
        city="A",
        place_id=["a", "b"] * 24,
        kind=list("xyz") * 16,
        place_safety=[1, 2, 3, 4] * 12,
    )
    assert read_locations(rows, need_positions=False)["sequence_id"].isna().all()


def test_mapped_columns_win_and_a_misspelt_one_is_named():
    rows = table(id=["s1", "s1"], foto=["a", "b"], Ort="Linz", lat=[14.2, 14.3], lon=[48.3, 48.4])
    names = {"image_id": "foto", "sequence_id": "id", "city": "ort", "lat": "lon", "lon": "lat"}
    found = read_locations(rows.read_with(Reading.of(names, None)))
    assert found.iloc[0].tolist()[:5] == ["a", "Linz", 48.3, 14.2, "s1"]
    with pytest.raises(UserError, match=r"no column 'Stadt'.*given for city"):
        read_locations(rows.read_with(Reading.of(names | {"city": "Stadt"}, None)))
    with pytest.raises(UserError, match="--columns city=COLUMN"):
        read_locations(rows)


def point(lon, lat):
    return {"type": "Point", "coordinates": [lon, lat]}


LONG_IDS = [2**60 + 1, 2**60 + 3]
POINT_FILES = {
    "api.json": json.dumps(
        {
            "data": [
                {"id": LONG_IDS[0], "geometry": point(4, 52), "computed_geometry": point(5, 53)},
                {"id": LONG_IDS[1], "geometry": point(-4.5, 52.5)},
            ],
            "paging": {},
        }
    ),
    "description.json": json.dumps(
        [
            {"filename": str(LONG_IDS[0]), "MAPLatitude": 52, "MAPLongitude": 4},
            {"filename": str(LONG_IDS[1]), "MAPLatitude": 52.5, "MAPLongitude": -4.5},
        ]
    ),
    "wkt.csv": f"id,WKT\n{LONG_IDS[0]},POINT (4 52)\n{LONG_IDS[1]},Point Z (-4.5 52.5 7)\n",
    "multi.csv": f"id,WKT\n{LONG_IDS[0]},MULTIPOINT ((4 52))\n{LONG_IDS[1]},MultiPoint (-4.5 52.5)\n",
    "sf.csv": f'id,geometry\n{LONG_IDS[0]},"c(4, 52)"\n{LONG_IDS[1]},"c(-4.5, 52.5)"\n',
}


@pytest.mark.parametrize("name", POINT_FILES)
def test_positions_inside_records_and_written_points(tmp_path, name):
    (tmp_path / name).write_text(POINT_FILES[name])
    read = read_table(tmp_path / name)
    rows = read_locations(Table(read.path, read.cells.assign(city="A")))
    assert rows["image_id"].tolist() == list(map(str, LONG_IDS))
    assert rows[["lat", "lon"]].to_numpy().tolist() == [[52, 4], [52.5, -4.5]]


def test_a_written_shape_that_is_no_point_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text('v,geom\n1,POINT (4 52)\n2,\n3,"LINESTRING (4 52, 5 53)"\n')
    with pytest.raises(UserError, match="data row 3: 'LINESTRING"):
        read_table(tmp_path / "t.csv")


def test_a_geopackage_gives_the_layer_of_the_kind_that_is_needed(tmp_path):
    path = tmp_path / "project.gpkg"
    gpd.GeoDataFrame({"name": ["A"]}, geometry=[shapely.box(3, 51, 5, 53)], crs=4326).to_file(path, layer="a")
    points = gpd.GeoDataFrame({"safe": [7]}, geometry=[shapely.MultiPoint([(4, 52)])], crs=4326)
    points.to_file(path, layer="photos")
    assert read_table(path).cells.to_dict("records") == [{"safe": 7, "lat": 52, "lon": 4}]
    assert read_layer(path).table.text("name").tolist() == ["A"]
    points.to_file(path, layer="more")
    with pytest.raises(UserError, match=r"2 layers of shapes \(photos, more\)"):
        read_table(path)
