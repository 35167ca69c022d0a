"""Outcome tables as other agencies publish them, and further data for a project."""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from income.support import SMALL, make_project, run

from streetshift.errors import UserError
from streetshift.income.data.dataset import Joined
from streetshift.income.data.tracts import as_spelt_in
from streetshift.income.paths import file_stem
from streetshift.income.results.predictions import Predictions
from streetshift.project.create import choose_params
from streetshift.project.params import Request, assign, write_params
from streetshift.project.studies import income as setup
from streetshift.runtime.files import atomic
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.columns import Reading
from streetshift.settings.income import IncomeSettings
from streetshift.tables.intake import Intake, Tally

RAW = Path("data/raw/income")
INCOMES = [31000.0 + 4500 * n for n in range(12)]


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path / "project", SMALL))


def town(name="West", state="06", lat=34.0, incomes=INCOMES, each=1):
    """A row of square tracts, their incomes, and images in the middle of each."""
    count = len(incomes)
    keys, lon = [f"{state}037{n:06}" for n in range(count)], np.arange(count) / 100 - 118
    shapes = shapely.box(lon, lat, lon + 0.01, lat + 0.01)
    tracts = gpd.GeoDataFrame({"GEOID": keys, "city": name}, geometry=shapes, crs=4326)
    images = pd.DataFrame({"city": name, "lat": lat + 0.005, "lon": np.repeat(lon + 0.005, each)})
    images = images.assign(id=images.index, sky=np.random.default_rng(0).random(len(images)))
    return tracts, pd.DataFrame({"GEOID": keys, "income": incomes}), images


def save(folder, tracts=None, table=None, images=None, names=("tracts.geojson", "acs.csv", "photos.csv")):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    if tracts is not None:
        tracts.to_file(folder / names[0])
    for name, rows in zip(names[1:], (table, images), strict=True):
        if rows is not None:
            rows.to_csv(folder / name, index=False)
    return folder


def init(*files, columns=None, ranges=None):
    data = save("first", *files)
    request = Request("income", data, ("income",), reading=Reading.of(columns, ranges))
    write_params(PARAMS, choose_params(Path(), request))
    shutil.rmtree(RAW, ignore_errors=True)
    RAW.mkdir(parents=True)
    return ingest(data)


def ingest(data, columns=None, **options):
    params = read_params()
    with atomic(RAW) as draft:
        shutil.copytree(RAW, draft)
        receipt = setup.snapshot(data, draft, params, Intake(Reading.of(columns, None), **options))
    assign(params, receipt.settings)
    write_params(PARAMS, params)
    run("join")
    return receipt


def incomes():
    return Joined.load().outcomes["value"].tolist()


@pytest.mark.parametrize(
    "mark", [-666666666, -999999999, -888888888, -222222222, "250,000+", "2,500-", "(X)", "N", "**", "*****"]
)
def test_the_census_bureaus_annotations_are_suppressed_values(mark):
    tracts, table, images = town()
    receipt = init(tracts, table.assign(income=[mark, *INCOMES[1:]]), images)
    np.testing.assert_array_equal(incomes(), [np.nan, *INCOMES[1:]])
    assert Joined.load().outcomes["status"][0] == "suppressed" and IncomeSettings.load().scale == "log1p"
    assert "income is suppressed in 1 tracts" in receipt.notes[0]


def test_negative_numbers_with_a_trailing_minus_are_not_taken_for_annotations():
    tracts, table, images = town()
    with pytest.raises(UserError, match="'12-' is not a number"):
        init(tracts, table.assign(income=["12-", "7-", *INCOMES[2:]]), images)


def test_another_code_is_refused_until_a_range_is_given_and_a_heavy_tail_is_not():
    tracts, table, images = town()
    coded = table.assign(income=[-999, *INCOMES[1:]])
    with pytest.raises(UserError, match=r"data row 1: '-999.*--range income=0\.\."):
        init(tracts, coded, images)
    init(tracts, coded, images, ranges={"income": (0, None)})
    np.testing.assert_array_equal(incomes(), [np.nan, *INCOMES[1:]])
    init(tracts, table.assign(income=[4_750_000, *INCOMES[1:]]), images)
    assert incomes() == [4_750_000, *INCOMES[1:]]


@pytest.mark.parametrize(
    ("column", "spelling"),
    [("GEOID", int), ("GEOID", float), ("GEO_ID", "1400000US{}".format), ("tract", "T-{}".format)],
)
def test_keys_are_joined_however_the_table_writes_them(column, spelling):
    tracts, table, images = town()
    table = pd.DataFrame({column: table["GEOID"].map(spelling), "income": INCOMES})
    assert "12 keys of acs.csv are read as" in init(tracts, table[::-1], images).notes[0]
    assert incomes() == INCOMES
    ingest(save("newer", table=table.assign(income=INCOMES[::-1])))
    assert incomes() == INCOMES[::-1]


def test_a_download_with_a_second_header_is_read():
    tracts, table, images = town()
    table = pd.DataFrame({"GEO_ID": "1400000US" + table["GEOID"], "NAME": "A tract", "income": INCOMES})
    labels = pd.DataFrame(
        [["Geography", "Geographic Area Name", "Estimate!!Median in 2022"]], columns=list(table)
    )
    init(tracts, pd.concat([labels, table]), images)
    assert incomes() == INCOMES


def test_where_only_some_keys_lost_a_zero_all_join_and_those_left_over_are_named():
    tracts, table, images = map(pd.concat, zip(town(), town("East", "36", 40), strict=True))
    table["GEOID"] = [*table["GEOID"].map(int)[:-1], 99]
    notes = init(tracts, table, images.assign(id=range(24))).notes
    np.testing.assert_array_equal(incomes(), [*INCOMES, *INCOMES[:-1], np.nan])
    assert "1 of 24 tracts, such as '36037000011', have no row" in notes[1] and "such as '99'" in notes[1]


def test_a_key_that_could_be_either_of_two_is_not_joined():
    keys, known = pd.Series(["1", "2", "A3", "4.10"]), pd.Series(["01", "001", "02", "B3", "4.1"])
    assert as_spelt_in(keys, known).tolist() == ["1", "02", "A3", "4.10"]


def test_a_column_of_the_images_that_repeats_the_outcome_is_left_out(capsys):
    tracts, table, images = town()
    init(tracts, table, images.assign(wealth=INCOMES))
    assert IncomeSettings.load().features.columns == ("sky",)
    assert "wealth, a copy of income" in capsys.readouterr().out


@pytest.mark.parametrize("names", [("tracts.geojson", "acs.csv", "photos.csv"), ("b.shp", "c.csv", "d.csv")])
def test_another_town_is_added_whatever_its_files_are_called(names):
    init(*town())
    richer = [income + 1000 for income in INCOMES]
    east = save("east", *town("East", "36", 40, richer), names)
    tallies = ingest(east).tallies
    assert tallies == dict.fromkeys(["Tracts", "Outcomes", "Images"], Tally(added=12, updated=0, kept=12))
    assert ingest(east).tallies == dict.fromkeys(tallies, Tally(added=0, updated=12, kept=12))
    joined = Joined.load()
    assert incomes() == INCOMES + richer and joined.tracts["area"].tolist() == ["West"] * 12 + ["East"] * 12
    assert sorted(joined.images["tract_id"]) == joined.tracts["tract_id"].tolist()

    assert ingest(east, replace=True).tallies["Tracts"].removed == 12
    assert incomes() == richer and len(Joined.load().images) == 12


@pytest.mark.parametrize("order", [["."], ["acs.csv", "tracts.geojson"]])
def test_a_prefix_keeps_another_towns_keys_apart(order):
    init(*town())
    tracts, table, _ = town("East", "E-06", 40, INCOMES[::-1])
    for name in order:
        ingest(save("east", tracts, table) / name)
    assert incomes() == INCOMES + INCOMES[::-1]


def test_a_newer_table_refreshes_outcomes_and_keeps_the_rest():
    tracts, table, images = town()
    init(tracts, table.assign(income=[*INCOMES[:-1], "X"]), images)
    newer = pd.DataFrame({"code": table["GEOID"].map(int)[:3], "renda": ["40000.5", None, "(X)"]})
    receipt = ingest(save("newer", table=newer) / "acs.csv", columns={"key": "code", "income": "renda"})
    assert receipt.tallies == {"Outcomes": Tally(added=0, updated=3, kept=9)}
    np.testing.assert_array_equal(incomes(), [40000.5, INCOMES[1], np.nan, *INCOMES[3:-1], np.nan])
    assert Joined.load().outcomes["status"].value_counts().to_dict() == {"published": 10, "suppressed": 2}


def test_outcomes_that_are_columns_of_the_polygons_are_kept_when_the_polygons_are_redrawn():
    tracts, _, images = town()
    init(tracts.assign(income=INCOMES), None, images)
    redrawn = tracts.head(2).assign(geometry=lambda rows: rows.translate(0, 0.002))
    assert ingest(save("newer", redrawn)).tallies == {"Tracts": Tally(added=0, updated=2, kept=10)}
    assert incomes() == INCOMES
    np.testing.assert_allclose(Joined.load().tracts["lat"], [34.007] * 2 + [34.005] * 10, atol=1e-5)


def test_keys_that_restart_elsewhere_and_outcomes_on_another_scale_are_refused():
    shares = list(np.linspace(0.1, 0.9, 12))
    init(*town(incomes=shares))
    with pytest.raises(UserError, match="'06037000000' is another place"):
        ingest(save("east", *town("East", "06", 40, shares)))
    east = save("east", *town("East", "36", 40, [100 * share for share in shares]))
    with pytest.raises(UserError, match="--scale"):
        ingest(east)
    ingest(east, scale=(0, 100))
    np.testing.assert_allclose(incomes(), shares * 2)


@pytest.mark.parametrize(("ranges", "highest"), [(None, 1), ({"income": (0, 0.95)}, 0.95)])
def test_predictions_stay_inside_the_outcomes_range(ranges, highest):
    generator = np.random.default_rng(0)
    shares = generator.uniform(0.05, 0.9, 60)
    west, east = town(incomes=shares, each=10), town("East", "36", 40, shares, each=10)
    signal = np.repeat(shares + generator.normal(0, 0.15, 60), 10)
    west[2]["sky"], east[2]["sky"] = signal, 4 * signal - 2
    tracts, table, images = map(pd.concat, zip(west, east, strict=True))
    init(tracts, table, images.assign(id=range(1200)), ranges=ranges)
    params = read_params()
    assign(params, {"income.models.names": ["ridge"], "compute.workers": 1})
    write_params(PARAMS, params)
    run("prepare", "gate", "fit")
    table = Predictions.load().table
    assert (table["predicted"].min(), table["predicted"].max()) == (0, highest)
    np.testing.assert_allclose(np.expm1(table["fitted"]), table["predicted"])


def test_an_areas_name_keeps_its_vowel_marks_in_a_files_name():
    assert file_stem(1, "दिल्ली to เชียงใหม่", "ridge") == "1-दिल्ली-to-เชียงใหม่-ridge"


@pytest.mark.parametrize("name", ["OBJECTID", "id"])
def test_a_real_key_under_another_name_beats_row_numbers(name):
    tracts, table, images = town()
    table = table[::-1].rename(columns={"GEOID": "tract"})
    init(tracts.assign(**{name: range(1, 13)}), table.assign(**{name: range(1, 13)}), images)
    assert incomes() == INCOMES
