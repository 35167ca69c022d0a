"""Files as people save them give the clean file's values, or an error that names the cause."""

import unicodedata

import geopandas as gpd
import pandas as pd
import pytest

from streetshift.datasets.descriptors import open_descriptors
from streetshift.errors import UserError
from streetshift.settings.columns import Reading
from streetshift.tables.locations import read_locations
from streetshift.tables.roles import eligible_features
from streetshift.tables.table import read_table

CLEAN = (
    "image_id,city,lat,lon,score\n"
    "007,São Paulo,-23.55,-46.63,1.5\n"
    "12345678901234567,NA,-22.56,17.08,\n"
    "#3,Zürich,47.37,8.54,1200.25\n"
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN.encode(),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without its mark": CLEAN.encode("utf-16-le"),
    "windows-1252 units": CLEAN.replace("\n", ",n°1 ½ m²\n").encode("cp1252"),
    "R's row names": "".join(
        f"{i}," * bool(i) + f"{line}\n" for i, line in enumerate(CLEAN.splitlines())
    ).encode(),
    "rows end with a comma": CLEAN.replace("\n", ",\n").replace("score,", "score").encode(),
    "header ends with a comma": CLEAN.replace("score", "score,").encode(),
    "title one cell short": f"a,b,c,d\n{CLEAN}".encode(),
    "windows-1252": CLEAN.encode("cp1252"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).encode(),
    "decimal commas": SEMICOLONS.encode(),
    "grouped thousands": SEMICOLONS.replace("1200", "1.200").encode(),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"').encode(),
    "title": f"Survey, 2024\n\n{SEMICOLONS}".encode(),
    "padded title": f"Survey,,,,\n,,,,\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,\n").encode(),
    "other spellings": CLEAN.replace("image_id,city,lat,lon", " Image ID,CITY ,Latitude,lng").encode(),
    "separate accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "no-break space": CLEAN.replace("São ", "São\u00a0").encode(),
    "stray spaces": CLEAN.replace(",", " , ").encode(),
    "null": CLEAN.replace("17.08,", "17.08,NULL").encode(),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())).encode(),
}


def read(path):
    table = read_table(path)
    return read_locations(table).assign(score=table.numbers(table.require("score")))


def assert_clean(rows):
    assert rows["image_id"].tolist() == ["007", "12345678901234567", "#3"]
    assert rows["city"].tolist() == ["São Paulo", "NA", "Zürich"]
    assert rows["lat"].tolist() == pytest.approx([-23.55, -22.56, 47.37])
    assert rows["lon"].tolist() == pytest.approx([-46.63, 17.08, 8.54])
    assert rows["score"].fillna(-1).tolist() == [1.5, -1, 1200.25]


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variants(tmp_path, variant):
    (tmp_path / "t.csv").write_bytes(VARIANTS[variant])
    assert_clean(read(tmp_path / "t.csv"))


def test_excel_parquet_and_projected_geoparquet(tmp_path):
    (tmp_path / "t.csv").write_bytes(VARIANTS["clean"])
    rows = read(tmp_path / "t.csv")
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["The data is on the next sheet."]}).to_excel(
            book, sheet_name="a", index=False
        )
        rows.to_excel(book, sheet_name="b", startrow=2)
    rows.set_index("image_id").to_parquet(tmp_path / "t.parquet")
    points = gpd.points_from_xy(rows["lon"], rows["lat"], crs=4326)
    gpd.GeoDataFrame(rows.drop(columns=["lat", "lon"]), geometry=points).to_crs(3857).to_parquet(
        tmp_path / "g.parquet"
    )
    for name in ("t.XLSX", "t.parquet", "g.parquet"):
        assert_clean(read(tmp_path / name))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "1.5x", r"'score', data row 1: '1.5x' is not a number"),
        ("1.5", "inf", "not a finite number"),
        ("1.5", '"1,5"', "another decimal mark"),
        (",1.5", "", "row 2: .* does not have 5 cells"),
        ("1.5", "1,5", "row 2: .* does not have 5 cells"),
        ("1.5", '"1.5', "never closed"),
        ("#3", "007", "data row 3: '007' is the id of an earlier row"),
        ("#3", "1.23457E+16", "a spreadsheet has rounded"),
        ("Zürich", "sao paulo", "'city', data row 3: 'sao paulo' and 'São Paulo' look like one city"),
        ("Zürich", "", "every row needs its city"),
        ("47.37,8.54", "139.69,35.68", "swapped"),
        ("47.37,8.54", "5247000,465000", "projected"),
        ("47.37,8.54", "47.37,350", "Subtract 360"),
        ("47.37,8.54", "0,0", "placeholder"),
        ("city", "town", "no column 'city'.*columns.city"),
        ("score", "lat", "two columns named 'lat'"),
        (CLEAN, "", "no data rows"),
    ],
)
def test_bad_input_is_named(tmp_path, old, new, message):
    (tmp_path / "t.csv").write_text(CLEAN.replace(old, new), encoding="utf-8")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "t.csv")


def test_a_number_that_reads_two_ways_follows_the_file_or_is_refused(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a;b\n1.234;0,5\n")
    assert read_table(path).numbers("a").tolist() == [1234]
    path.write_text("a;b\n1,234;5\n")
    with pytest.raises(UserError, match="decimals or thousands"):
        read_table(path).numbers("a")


def test_one_swapped_row_is_told_by_the_rest_of_its_city(tmp_path):
    rows = "id,city,lat,lon\na,Bern,46.95,7.44\nb,Bern,46.96,7.45\nc,Bern,7.43,46.94\n"
    (tmp_path / "t.csv").write_text(rows)
    with pytest.raises(UserError, match=r"'lat', data row 3: '7.43' .* swapped"):
        read_locations(read_table(tmp_path / "t.csv"))


def test_ragged_lines_keep_their_place_when_asked(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\n1,2,3\n\n4,5\n6,7,8\n")
    assert read_table(tmp_path / "t.csv", ragged=True).cells["c"].tolist() == ["3", "4,5", "8"]


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv"])
def test_a_file_of_another_kind_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(range(256)) * 9)
    with pytest.raises(UserError, match=name):
        read(tmp_path / name)


def test_a_workbooks_number_that_has_lost_digits_is_no_id(tmp_path):
    pd.DataFrame({"id": [12345678901234567], "city": "A", "lat": 1, "lon": 2}).to_excel(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="a spreadsheet has rounded"):
        read(tmp_path / "t.xlsx")


def test_pictures_and_saved_indexes_are_not_features(tmp_path):
    rows = pd.DataFrame(
        {"id": ["a"], "city": "A", "lat": 1, "lon": 2, "jpeg": b"\xff\xd8", "1": 3, "cars": 4}
    )
    rows.assign(**dict.fromkeys(["Unnamed: 0", "...1", "level_0", "OID_"], 0)).to_parquet(
        tmp_path / "t.parquet"
    )
    numeric = open_descriptors(tmp_path / "t.parquet").numeric_columns()
    assert eligible_features(numeric, []) == ["1", "cars"]


def test_the_files_of_a_folder_share_their_codes_and_must_spell_classes_alike(tmp_path):
    def rows(*cells):
        for name, cell in zip("ab", cells, strict=True):
            (tmp_path / f"{name}.csv").write_text(
                f"id,city,lat,lon,sequence,kind\n{name},A,1,2,{cell},{cell}\n"
            )
        return open_descriptors(tmp_path).rows({"kind": False})

    assert rows("7", "7.0")[["sequence_id", "kind"]].to_numpy().tolist() == [["7", "7"], ["7", "7"]]
    with pytest.raises(UserError, match=r"column 'kind'.*differs from another class"):
        rows("park", "Park")


def test_mapped_names_and_whole_number_ids(tmp_path):
    pd.DataFrame({"key": [1.0, 2.0], "town": "A", "lat": 1.0, "lon": 2.0}).to_parquet(tmp_path / "t.parquet")
    names = Reading.of({"image_id": "key", "city": "Town"}, None)
    assert read_locations(read_table(tmp_path / "t.parquet", reading=names))["image_id"].tolist() == [
        "1",
        "2",
    ]
