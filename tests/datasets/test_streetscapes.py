"""Global Streetscapes: reading a folder, and fetching one from a loopback server."""

import shutil

import numpy as np
import pandas as pd
import pytest

from streetshift.datasets.demo.streetscapes import write_streetscapes
from streetshift.datasets.descriptors import open_descriptors
from streetshift.datasets.download import download
from streetshift.datasets.streetscapes import REPOSITORY, REVISION, fetch_streetscapes
from streetshift.errors import UserError
from streetshift.settings.columns import AS_SAVED
from streetshift.tables.roles import VISTAS_CLASSES, eligible_features

OUTCOMES = {"green_view": True, "place": False, "safe": True}


def source(path):
    return open_descriptors(path, AS_SAVED)


def everything(path):
    rows = source(path).rows(OUTCOMES).astype(dict.fromkeys(["city", "sequence_id", "place"], "str"))
    return rows.join(source(path).features(rows["image_id"], VISTAS_CLASSES))


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    root = tmp_path_factory.mktemp("generated")
    for file_format in ("csv", "parquet"):
        write_streetscapes(root / file_format, 6000, 3, 0.02, file_format, seed=0)
    return root


@pytest.fixture
def tables(generated, tmp_path):
    return shutil.copytree(generated / "parquet/data/parquet", tmp_path / "tables")


def edit(path, change):
    change(pd.read_parquet(path)).to_parquet(path)


def test_the_join_equals_pandas_in_both_formats(generated):
    found = everything(generated / "csv")
    pd.testing.assert_frame_equal(found, everything(generated / "parquet"))

    def column(table, name):
        return (
            pd.read_csv(generated / f"csv/data/{table}.csv")
            .set_index("uuid")[name]
            .reindex(found["image_id"])
            .to_numpy()
        )

    assert len(found) == 6000
    np.testing.assert_array_equal(found["Car"], column("instances", "Car"))
    np.testing.assert_array_equal(found["sequence_id"], column("metadata_common_attributes", "sequence_id"))
    np.testing.assert_allclose(found["safe"], column("perception", "Safe"))
    np.testing.assert_array_equal(found["green_view"].isna(), column("segmentation", "Total") == 0)


def test_tables_that_a_spreadsheet_has_saved_again_read_the_same(tmp_path):
    write_streetscapes(tmp_path / "clean", 300, 2, 0.02, "csv", seed=0)
    (tmp_path / "saved").mkdir()
    for path in (tmp_path / "clean/data").iterdir():
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        table = table.rename(columns={"lat": " Latitude", "lon": "LNG", "uuid": "UUID"})
        text = "Exported\n\n" + table.to_csv(sep=";", decimal=",", na_rep="NULL", lineterminator="\r\n")
        (tmp_path / "saved" / path.name).write_bytes(text.encode("utf-16"))
    pd.testing.assert_frame_equal(
        everything(tmp_path / "saved"), everything(tmp_path / "clean"), check_exact=True
    )


def test_generated_counts_look_like_real_ones(generated):
    rows = everything(generated / "parquet")
    assert set(rows["Vegetation"]) == {0, 1}
    assert 0.1 < rows["Vegetation"].corr(rows["green_view"]) < 0.4
    assert (rows[list(VISTAS_CLASSES)].astype(bool).mean() < 0.1).sum() > 15
    assert rows.groupby("city")["Car"].mean().std() > 0.1


def test_a_failed_segmentation_is_missing_even_if_its_index_says_zero(tables):
    edit(tables / "segmentation.parquet", lambda t: t.fillna({"green_view_index": 0.0}))
    failed = (pd.read_parquet(tables / "segmentation.parquet")["Total"] == 0).sum()
    assert source(tables).rows(OUTCOMES)["green_view"].isna().sum() == failed > 0


def test_namesakes_stay_apart_and_a_snapshot_keeps_their_labels(tables, tmp_path):
    countries = {1: "Peru", 2: "United States", 3: "Peru"}
    edit(
        tables / "simplemaps.parquet",
        lambda t: t.assign(
            city=np.where(t["city_id"] < 3, "Lima", "Cusco"),
            city_ascii="",
            country=t["city_id"].map(countries),
        ),
    )
    whole = everything(tables)
    assert set(whole["city"]) == {"Lima (Peru)", "Lima (United States)", "Cusco"}
    with pytest.raises(UserError, match="'Lima' could be"):
        source(tables).snapshot(tmp_path / "copy", ["Lima"])
    for cities in (["lima peru"], ["Cusco"], ["Cusco"]):
        source(tables).snapshot(tmp_path / "copy", cities)
    expected = whole[whole["city"] != "Lima (United States)"].reset_index(drop=True)
    pd.testing.assert_frame_equal(everything(tmp_path / "copy"), expected)


def test_a_newer_release_with_fewer_rows_or_values_erases_none(tables, tmp_path):
    whole = everything(tables)
    source(tables).snapshot(tmp_path / "copy", [])
    edit(tables / "places365.parquet", lambda t: t.head(100))
    edit(tables / "metadata_common_attributes.parquet", lambda t: t.assign(year=1999, lat=t["lat"][100:]))
    source(tables).snapshot(tmp_path / "copy", [])
    pd.testing.assert_frame_equal(everything(tmp_path / "copy"), whole.assign(year=1999.0))


def test_repeated_rows_count_once_unless_they_disagree(tables):
    edit(tables / "places365.parquet", lambda t: pd.concat([t, t.head(1)]))
    assert len(everything(tables)) == 6000
    edit(tables / "places365.parquet", lambda t: pd.concat([t, t.head(1).assign(place="igloo")]))
    with pytest.raises(UserError, match="rows that disagree"):
        everything(tables)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (
            "simplemaps",
            lambda t: pd.concat([t, t.head(1).assign(city_id=2)]),
            "'uuid', data row 6001.*disagree",
        ),
        ("instances", lambda t: pd.concat([t, t.head(1).assign(Car=99)]), "'uuid', data row 6001.*disagree"),
        (
            "metadata_common_attributes",
            lambda t: t.assign(lat=t["lat"] * 1e5),
            "'lat', data row 1.*projected",
        ),
        ("segmentation", lambda t: t.drop(columns="Total"), "no column 'Total'"),
    ],
)
def test_a_fault_names_its_table_column_and_row(tables, table, change, message):
    edit(tables / f"{table}.parquet", change)
    with pytest.raises(UserError, match=f"{table}.parquet.*{message}"):
        everything(tables)


def test_pixel_counts_are_never_features(tables):
    with pytest.raises(UserError, match="pixel counts"):
        source(tables / "segmentation.parquet")
    (tables / "instances.parquet").unlink()
    with pytest.raises(UserError, match="lacks the Global Streetscapes table instances"):
        source(tables)


def test_ids_dates_coordinates_and_outcomes_are_not_features():
    kept = ["Car", "Building", "pyramid", "grid", "latrine", "daylight"]
    dropped = [
        "orig_id",
        "cityId",
        "Year",
        "capture_date",
        "city_lat",
        "sequence_index",
        "Green View",
        "Safe",
        "mine",
    ]
    assert eligible_features(kept + dropped, ["MINE"]) == kept


def test_the_real_sample(shared_data):
    folder = shared_data / "global-streetscapes"
    rows = everything(folder).set_index("image_id")
    assert len(rows) == 2319 and rows["city"].nunique() == 2
    pixels = pd.read_csv(folder / "segmentation.csv").set_index("uuid")
    assert rows["described"].sum() == len(pixels) == 50
    np.testing.assert_allclose(rows.loc[pixels.index, "green_view"], pixels["Vegetation"] / pixels["Total"])


@pytest.fixture
def hub(file_server, generated):
    served = file_server.root / f"datasets/{REPOSITORY}/resolve/{REVISION}/data/parquet"
    shutil.copytree(generated / "parquet/data/parquet", served)
    file_server.total = sum(path.stat().st_size for path in served.iterdir())
    return file_server


def sent(server):
    return sum(size for _, size in server.sent)


def test_fetch_reads_only_what_one_city_needs(hub, generated, tmp_path):
    fetch_streetscapes(tmp_path / "out", ["synthetic 03"], REVISION, perception=True)
    expected = everything(generated / "parquet").query("city == 'Synthetic 03'").reset_index(drop=True)
    pd.testing.assert_frame_equal(everything(tmp_path / "out"), expected)
    assert sent(hub) < 0.6 * hub.total
    with pytest.raises(UserError, match="holds other cities"):
        fetch_streetscapes(tmp_path / "out", ["Synthetic 01"], REVISION, perception=True)


def test_fetch_resumes(hub, tmp_path):
    cities = ["Synthetic 01", "Synthetic 02"]
    fetch_streetscapes(tmp_path / "unbroken", cities, REVISION, perception=True)
    whole = sent(hub)
    hub.bytes_until_failure = int(0.7 * whole)
    with pytest.raises(UserError, match="again to resume"):
        fetch_streetscapes(tmp_path / "out", cities, REVISION, perception=True)
    hub.bytes_until_failure, hub.sent = float("inf"), []
    fetch_streetscapes(tmp_path / "out", cities, REVISION, perception=True)
    assert sent(hub) < 0.5 * whole
    pd.testing.assert_frame_equal(everything(tmp_path / "out"), everything(tmp_path / "unbroken"))


def test_fetch_names_an_unknown_city_and_can_skip_perception(hub, tmp_path):
    with pytest.raises(UserError, match=r"no city 'Synthetik 01'\. Nearest: Synthetic 01"):
        fetch_streetscapes(tmp_path / "out", ["Synthetik 01"], REVISION, perception=False)
    fetch_streetscapes(tmp_path / "out", ["Synthetic 01"], REVISION, perception=False)
    assert not any("perception" in path for path, _ in hub.sent)


@pytest.mark.parametrize(("later", "resent"), [(b"a" * 1000, 601), (b"b" * 900, 900)])
def test_a_download_resumes_unless_the_file_has_changed(file_server, tmp_path, later, resent):
    served, path = file_server.root / "file", tmp_path / "out/file"
    served.write_bytes(b"a" * 1000)
    file_server.bytes_until_failure = 400
    with pytest.raises(UserError, match="again to resume"):
        download(f"{file_server.url}/file", path)
    assert not path.exists()
    served.write_bytes(later)
    file_server.bytes_until_failure = float("inf")
    download(f"{file_server.url}/file", path)
    assert path.read_bytes() == later and file_server.sent[-1][1] == resent
    assert list(path.parent.iterdir()) == [path]
