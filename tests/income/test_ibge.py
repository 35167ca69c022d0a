from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest

from streetshift.datasets.ibge import read_keys, read_outcome_table, read_outcomes, require_one_mesh
from streetshift.errors import UserError

RELEASE_2026 = (
    '"CD_SETOR";"NM";"V06004";"V06006"\r\n'
    '"355030801000001";"São Paulo";"2537.15";"1800"\r\n'
    '"355030801000002";"Água Rasa";"X";"X"\r\n'
    '"355030801000003";"Sé";"0";""\r\n'
)
RELEASE_2025 = "CD_SETOR;V06004\n355030801000001;2537,15\n355030801000002;X\n355030801000003;0\n"


def published(folder, text):
    with ZipFile(folder / "renda.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("renda.csv", text.encode("latin-1"))
    return folder / "renda.zip"


def outcomes(path, *names, key="CD_SETOR"):
    table = read_outcome_table(path)
    return read_outcomes(table, read_keys(table, key), names)


@pytest.mark.parametrize("text", [RELEASE_2026, RELEASE_2025], ids=["2026", "2025"])
def test_both_releases_give_the_same_means_with_suppressed_values_missing_and_zero_kept(tmp_path, text):
    rows = outcomes(published(tmp_path, text), "V06004")
    assert rows["tract_id"].tolist() == [f"35503080100000{n}" for n in (1, 2, 3)]
    np.testing.assert_array_equal(rows["value"], [2537.15, np.nan, 0])
    assert rows["status"].tolist() == ["published", "suppressed", "published"]


def test_only_the_2026_release_has_the_median(tmp_path):
    rows = outcomes(published(tmp_path, RELEASE_2026), "V06006")
    assert rows["status"].tolist() == ["published", "suppressed", "empty"]
    with pytest.raises(UserError, match="2025 release lacks it"):
        outcomes(published(tmp_path, RELEASE_2025), "V06006")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,55031E+14;1", "a spreadsheet has rounded"),
        ("3.55030801000004e+14;1", "a spreadsheet has rounded"),
        ("35503080100;1", "not a tract key of 15 digits"),
        ("355030801000004P;1", "mixes preliminary"),
        (";1", "every row needs its key"),
        ("355030801000001;7", "differs from an earlier row"),
        ("355030801000004;much", "is not a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(UserError, match=rf"renda\.zip, column .*, data row 4: .*{message}"):
        outcomes(published(tmp_path, RELEASE_2025 + row), "V06004")


def test_a_row_that_is_merely_repeated_counts_once(tmp_path):
    assert len(outcomes(published(tmp_path, RELEASE_2025 + "355030801000002;X"), "V06004")) == 3


def test_other_keys_stay_as_they_were_typed(tmp_path):
    (tmp_path / "zones.csv").write_text("zone,rent\n007,1\nNA,2\n1e5,3\n12P,4\n")
    assert outcomes(tmp_path / "zones.csv", "rent", key="zone")["tract_id"].tolist() == [
        "007",
        "NA",
        "1e5",
        "12P",
    ]


def test_preliminary_and_final_files_are_never_joined():
    files = {
        Path("old.gpkg"): pd.Series(["355030801000001P"]),
        Path("renda.csv"): pd.Series(["355030801000001"]),
    }
    with pytest.raises(UserError, match=r"old\.gpkg has preliminary tract keys .* renda\.csv has final"):
        require_one_mesh(files, "CD_SETOR")
    require_one_mesh(files, "postcode")


def test_a_corrupted_archive_is_reported(tmp_path):
    path = published(tmp_path, RELEASE_2026)
    content = bytearray(path.read_bytes())
    content[60] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(UserError, match="Download it again"):
        read_outcome_table(path)


def test_a_key_of_any_scheme_is_refused_with_an_exponent_and_no_decimals(tmp_path):
    (tmp_path / "zones.csv").write_text("zone,income\n99999,1\n1e+05,2\n")
    with pytest.raises(UserError, match="a spreadsheet has rounded"):
        outcomes(tmp_path / "zones.csv", "income", key="zone")
