from zipfile import ZipFile

import geopandas as gpd
import pandas as pd
import pytest
import shapely

from streetshift.errors import UserError
from streetshift.tables import limits
from streetshift.tables.polygons import one_shape_a_key, read_layer, write_geopackage

BLOCK = shapely.box(-46.64, -23.56, -46.63, -23.55)


def one_block(shape=BLOCK, crs="EPSG:4674"):
    return gpd.GeoDataFrame({"key": ["007"], "name": ["São Vicente"]}, geometry=[shape], crs=crs)


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp", "a.parquet"])
@pytest.mark.parametrize("crs", ["EPSG:4674", "EPSG:31983"])
def test_every_format_and_crs_gives_the_same_degrees_and_text(tmp_path, name, crs):
    frame = one_block().to_crs(crs)
    frame.to_parquet(tmp_path / name) if name.endswith("parquet") else frame.to_file(tmp_path / name)
    layer = read_layer(tmp_path / name)
    assert layer.shapes[1].bounds == pytest.approx(BLOCK.bounds, abs=1e-7)
    assert layer.table.cells.loc[1].tolist() == ["007", "São Vicente"]


def test_a_shapefile_is_found_in_a_folder_of_its_zip(tmp_path, monkeypatch):
    one_block().to_file(tmp_path / "a.shp")
    with ZipFile(tmp_path / "fcu.zip", "w") as archive:
        for path in tmp_path.glob("a.*"):
            archive.write(path, f"inner folder/{path.name}")
        archive.writestr("__MACOSX/inner folder/._a.shp", "")
    assert read_layer(tmp_path / "fcu.zip").shapes[1].equals(BLOCK)
    monkeypatch.setattr(limits, "MAX_CENSUS_ARCHIVE_BYTES", 10)
    with pytest.raises(UserError, match=r"unpacks to .* the limit"):
        read_layer(tmp_path / "fcu.zip")


def test_a_file_without_a_crs_is_not_assumed_to_be_in_degrees(tmp_path):
    one_block().to_file(tmp_path / "a.shp")
    (tmp_path / "a.prj").unlink()
    with pytest.raises(UserError, match="does not say its coordinate system"):
        read_layer(tmp_path / "a.shp")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (shapely.box(330_000, 7_390_000, 331_000, 7_391_000), "its coordinates are not"),
        (shapely.Point(0, 0), "data row 1: found Point"),
        (None, "data row 1: found no shape"),
    ],
)
def test_what_is_not_a_polygon_in_its_stated_crs_is_refused(tmp_path, shape, message):
    one_block(shape).to_file(tmp_path / "a.geojson")
    with pytest.raises(UserError, match=message):
        read_layer(tmp_path / "a.geojson")


def test_one_of_several_layers_is_never_picked_silently(tmp_path):
    for layer in ("tracts", "districts"):
        one_block().to_file(tmp_path / "a.gpkg", layer=layer)
    with pytest.raises(UserError, match="has 2 layers"):
        read_layer(tmp_path / "a.gpkg")


@pytest.mark.parametrize("name", ["a.gpkg", "a.zip", "a.parquet"])
def test_a_damaged_file_is_a_one_line_error(tmp_path, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=rf"\A.*{name}.*\Z"):
        read_layer(tmp_path / name)


def test_repeated_keys_are_united_and_invalid_shapes_repaired_whatever_the_row_order():
    bow_tie = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    sliver = shapely.Polygon([(0, 0), (1, 1), (2, 2)])
    keys = pd.Series(["b", "a", "b", "c"])
    shapes = pd.Series([shapely.box(0, 0, 1, 1), bow_tie, shapely.box(1, 0, 3, 1), sliver])
    merged, mended = one_shape_a_key(keys, shapes)
    assert merged.map(shapely.area).to_dict() == {"a": 2.0, "b": 3.0}
    assert shapely.is_valid(merged.to_numpy()).all()
    assert mended == {
        "invalid_polygons_repaired": 2,
        "repeated_keys_united": 1,
        "keys_without_area_dropped": 1,
    }
    assert shapes[1] is bow_tie
    backwards, _ = one_shape_a_key(keys[::-1], shapes[::-1])
    assert backwards.map(shapely.to_wkb).equals(merged.map(shapely.to_wkb))


def test_a_geopackage_written_twice_has_the_same_bytes(tmp_path):
    for folder in ("a", "b"):
        write_geopackage(tmp_path / folder / "tracts.gpkg", one_block())
    assert (tmp_path / "a/tracts.gpkg").read_bytes() == (tmp_path / "b/tracts.gpkg").read_bytes()
