"""IBGE's own polygons and incomes, against independent readings of the same files."""

import csv

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

from streetshift.datasets.ibge import read_keys, read_outcome_table, read_outcomes, require_one_mesh
from streetshift.errors import UserError
from streetshift.spatial.areas import OUTSIDE, locate_points
from streetshift.tables.polygons import one_shape_a_key, read_layer


@pytest.fixture
def ibge(shared_data):
    return shared_data / "ibge"


def polygons(path, key="CD_SETOR"):
    layer = read_layer(path)
    keys = read_keys(layer.table, key)
    return layer.table.cells.set_axis(keys).sort_index(), one_shape_a_key(keys, layer.shapes)[0]


@pytest.mark.parametrize(
    ("name", "outcome", "known", "to_number"),
    [
        ("sao-vicente-income.csv", "income", 626, float),
        *(
            (
                "montes-claros-income-resaved.csv",
                f"V0600{n}",
                856,
                lambda v: float(v.replace(".", "").replace(",", ".")),
            )
            for n in range(1, 6)
        ),
    ],
)
def test_incomes_equal_a_plain_reading(ibge, name, outcome, known, to_number):
    table = read_outcome_table(ibge / name)
    rows = read_outcomes(table, read_keys(table, "CD_SETOR"), [outcome]).dropna()
    with (ibge / name).open(newline="") as file:
        cells = {row["CD_SETOR"]: row[outcome] for row in csv.DictReader(file)}
    expected = {key: to_number(value) for key, value in cells.items() if value not in ("", "X")}
    assert len(expected) == known
    assert rows.set_index("tract_id")["value"].to_dict() == expected


@pytest.mark.parametrize(
    ("name", "tracts"), [("sao-vicente-tracts.gpkg", 672), ("sao-paulo-centre-preliminary.geojson", 1558)]
)
def test_tracts_have_the_areas_that_ibge_states(ibge, name, tracts):
    attributes, shapes = polygons(ibge / name)
    geod = pyproj.Geod(ellps="GRS80")
    km2 = [
        geod.geometry_area_perimeter(shape)[0] / 1e6 for shape in shapely.orient_polygons(shapes.to_numpy())
    ]
    assert len(shapes) == tracts
    np.testing.assert_allclose(km2, attributes["AREA_KM2"], rtol=1e-3, atol=1e-5)


def test_the_preliminary_mesh_is_refused_beside_final_incomes(ibge):
    tables = [read_layer(ibge / "sao-paulo-centre-preliminary.geojson").table]
    tables.append(read_outcome_table(ibge / "sao-vicente-income.csv"))
    with pytest.raises(UserError, match="preliminary tract keys"):
        require_one_mesh({table.path: read_keys(table, "CD_SETOR") for table in tables}, "CD_SETOR")


def test_every_tract_lies_in_the_fcu_that_ibge_assigns_it_although_their_crs_differ(ibge):
    attributes, tracts = polygons(ibge / "sao-vicente-tracts.gpkg")
    _, fcus = polygons(ibge / "sao-vicente-fcu.geojson", "cd_fcu")
    lon, lat = shapely.get_coordinates(shapely.point_on_surface(tracts.to_numpy())).T
    found = pd.Series(locate_points(lat, lon, fcus)).map(dict(enumerate(fcus.index)))
    assert len(fcus) == 38
    assert found.fillna("").tolist() == attributes["CD_FCU"].fillna("").tolist()


def test_every_corner_of_the_mesh_falls_in_one_tract_the_first_that_has_it(ibge):
    _, tracts = polygons(ibge / "sao-vicente-tracts.gpkg")
    corners, owner = shapely.get_coordinates(tracts.to_numpy(), return_index=True)
    found = locate_points(corners[:, 1], corners[:, 0], tracts)
    assert (found != OUTSIDE).all()
    assert (found <= owner).all()
    assert (found < owner).mean() > 0.25
