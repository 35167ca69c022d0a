"""Long files, which are read in batches, and the limits on their size."""

from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from streetshift.datasets.descriptors import open_descriptors
from streetshift.errors import UserError
from streetshift.settings.columns import AS_SAVED
from streetshift.tables import delimited, formats, ids, limits
from streetshift.tables.archives import unpacked
from streetshift.tables.table import TableFile, read_table

ROWS = 400
TABLE = pd.DataFrame(
    {
        "image_id": [f"{number * 7 % ROWS:04d}" for number in range(ROWS)],
        "city": ["Lund"] * (ROWS - 5) + ["Zürich"] * 5,
        "lat": 50.0,
        "lon": 10.0,
        "cars": np.arange(ROWS, dtype=float) * 3 % 50,
        "score": [np.nan] * (ROWS - 50) + [0.5] * 50,
        "kind": "park",
    }
)


@pytest.fixture(autouse=True)
def short_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2048)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", 1024)
    monkeypatch.setattr(formats, "_MOST_ROWS_AT_ONCE", 90)
    monkeypatch.setattr(formats, "_HEAD_ROWS", 10)
    monkeypatch.chdir(tmp_path)


def read(path):
    source = open_descriptors(path, AS_SAVED)
    assert source.numeric_columns() == ["cars", "score"]
    rows = source.rows({"score": True, "kind": False}).astype({"city": "str", "kind": "str"})
    return rows.join(source.features(rows["image_id"], ["cars"]).astype(float))[TABLE.columns]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "parquet"])
def test_a_late_accent_and_a_column_that_starts_empty(tmp_path, encoding):
    path = tmp_path / ("t.parquet" if encoding == "parquet" else "t.csv")
    TABLE.to_parquet(path) if encoding == "parquet" else TABLE.to_csv(path, encoding=encoding)
    assert len(list(TableFile(path).batches(["cars"]))) > 2
    pd.testing.assert_frame_equal(read(path), TABLE.sort_values("image_id", ignore_index=True))


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("image_id", "0007", "id of an earlier row"),
        ("city", "LUND", "look like one city"),
        ("kind", "Park", "another class"),
        ("cars", "many", "not a number"),
        ("cars", "-1.8e308", "not a finite number"),
        ("cars", "-1e300", "a code for no value"),
    ],
)
def test_a_fault_far_down_is_named_by_its_row(tmp_path, column, value, cause):
    table = TABLE.astype(object)
    table.loc[333, column] = value
    table.to_csv("t.csv", index=False)
    with pytest.raises(UserError, match=f"t.csv, column '{column}', data row 334: .*{cause}"):
        read(tmp_path / "t.csv")


def test_batches_cannot_read_one_column_with_two_decimal_marks(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_MOST_ROWS_AT_ONCE", 1)
    # Blocks end between the two kinds of row, so that no one batch holds both.
    rows = ["a;bbbbb\n", *["x;1.23\n"] * 255, *["x;123,5\n"] * 256]
    (tmp_path / "t.csv").write_text("".join(rows))
    monkeypatch.setattr(formats, "_HEAD_ROWS", 2)
    with pytest.raises(UserError, match=r"data row 256 .*another decimal mark"):
        [batch.numbers("bbbbb") for batch in TableFile(tmp_path / "t.csv").batches(["bbbbb"])]


def test_junk_lines_keep_their_places_but_an_open_quotation_mark_is_not_one(tmp_path):
    rows = [f"{row},{row},{row}" if row % 7 else str(row) for row in range(1, 1002)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c", *rows]))
    assert read_table(tmp_path / "t.csv", ragged=True).numbers("c").tolist() == list(range(1, 1002))
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c", *rows[:-9], '1,"2,3', *rows[-9:]]))
    with pytest.raises(UserError, match="never closed"):
        read_table(tmp_path / "t.csv", ragged=True)


IDS = st.lists(st.text("ab\0é", max_size=9), max_size=20)


@seeded(80)
@given(IDS, IDS)
def test_ids_are_found_as_pandas_finds_them(known, sought):
    known, sought = pd.Series(known, dtype="str"), pd.Series([*sought, *known, None], dtype="str")
    distinct = list(dict.fromkeys(known))
    assert ids.repeated_ids(known).tolist() == known.duplicated().tolist()
    expected = [distinct.index(name) if name in distinct else -1 for name in sought]
    assert ids.IdIndex(pd.Series(distinct, dtype="str")).find(sought).tolist() == expected


def test_ids_with_one_hash_are_told_apart(monkeypatch):
    def poor(texts, seed):
        return np.array([ord(text[seed]) for text in texts.to_pylist()], dtype=np.uint64)

    monkeypatch.setattr(ids, "_hashes", poor)
    known = pd.Series(["ab", "ac"])
    assert not ids.repeated_ids(known).any()
    assert ids.IdIndex(known).find(pd.Series(["ac", "zc"])).tolist() == [1, -1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 399), ("MAX_COLUMNS", 6), ("MAX_CELLS", 2799)])
def test_too_large_a_table_is_refused_before_it_is_parsed(tmp_path, monkeypatch, suffix, limit, value):
    getattr(TABLE, f"to_{suffix}")(f"t.{suffix}", index=False)
    monkeypatch.setattr(limits, limit, value + 1)
    assert len(read_table(tmp_path / f"t.{suffix}").cells) == ROWS
    monkeypatch.setattr(limits, limit, value)
    for parser in ("_Sheet", "_Parquet"):
        monkeypatch.delattr(formats, parser)
    with pytest.raises(UserError, match=f"limit (is|of) {value:,}"):
        read_table(tmp_path / f"t.{suffix}")


def test_a_stray_cell_in_a_workbooks_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["ZZ1048576"] = "x"
    book.save("t.xlsx")
    with pytest.raises(UserError, match=r"1,048,576 rows of 702 columns.*stray cells"):
        read_table(tmp_path / "t.xlsx")


def test_archives_are_refused_by_their_unpacked_size(tmp_path, monkeypatch):
    for name, limit in (("t.xlsx", "MAX_WORKBOOK_BYTES"), ("t.zip", "MAX_ARCHIVE_BYTES")):
        with ZipFile(name, "w", ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", "0" * 10_001)
        monkeypatch.setattr(limits, limit, 10_000)
    with pytest.raises(UserError, match="unpacks to"):
        read_table(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="unpacks to"), unpacked(tmp_path / "t.zip"):
        pass


@seeded(80)
@given(st.lists(st.text("ab\0é", max_size=14), max_size=20, unique=True), st.sampled_from(["", "photo-000"]))
def test_ids_are_sorted_as_python_sorts_them(known, prefix):
    known = [prefix + name for name in known]
    assert [known[place] for place in ids.id_order(pd.Series(known, dtype="str"))] == sorted(known)


LAYOUTS = {
    "plain": lambda text: text.encode(),
    "no last line end": lambda text: text.strip().encode("cp1252"),
    "windows": lambda text: f"Survey\n{text}".replace("\n", "\r\n").encode("utf-8-sig"),
    "spaces for a row": lambda text: text.replace("\n0070", "\n  \n0070").encode(),
    "empty line": lambda text: text.replace("\n0070", "\n\n0070").encode(),
    "break in a cell": lambda text: text.replace("park", '"a\npark"', 1).encode(),
    "that and a lone return": lambda text: (
        text.replace("park", '"a\npark"', 1).replace("\n0350", "\r0350").encode()
    ),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_second_reading_skips_lines_only_where_each_is_a_row(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(delimited, "_SCAN_BYTES", 500)
    (tmp_path / "t.csv").write_bytes(LAYOUTS[layout](TABLE.to_csv(index=False, lineterminator="\n")))
    file = TableFile(tmp_path / "t.csv")
    whole = pd.concat(batch.cells for batch in file.batches(["image_id", "city"]))
    wanted = whole.iloc[::-3].iloc[::-1]
    again = pd.concat(batch.cells for batch in file.batches(["image_id", "city"], wanted.index.to_numpy()))
    pd.testing.assert_frame_equal(again.loc[wanted.index], wanted)
    assert len(again) == (len(wanted) if layout in list(LAYOUTS)[:4] else ROWS)
