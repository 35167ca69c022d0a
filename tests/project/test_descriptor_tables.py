"""What `init` makes of a descriptor table, and `ingest` of the next, in the test's own process."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import change_settings, make_project, run_stages

from streetshift.datasets.descriptors import open_descriptors
from streetshift.errors import UserError
from streetshift.project.create import choose_params
from streetshift.project.params import Request, write_params
from streetshift.project.studies import options_as_settings
from streetshift.project.studies import transfer as setup
from streetshift.runtime.files import atomic
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.columns import Reading
from streetshift.settings.transfer import TransferSettings
from streetshift.tables.intake import Intake, Tally

RAW = Path("data/raw/transfer")
LATITUDES = {"Oslo": 59.9, "Quito": -0.2, "Madrid": 40.4, "दिल्ली": 28.6, "दिल्ला": 20.1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(tmp_path, {}))


def streets(*cities, rows=40, seed=0):
    generator, city = np.random.default_rng(seed), np.repeat(cities, rows)
    table = pd.DataFrame({"id": [f"{name}{n}" for n, name in enumerate(city)], "city": city})
    table["lat"] = table["city"].map(LATITUDES) + generator.uniform(0, 0.01, len(city))
    table["lon"] = generator.uniform(10, 10.1, len(city))
    shares = {name: generator.random(len(city)).round(3) for name in ("sky", "road")}
    return table.assign(**shares, safe=generator.uniform(0, 10, len(city)).round(3))


def save(table, name="first/streets.csv", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(name, index=False, **options)
    return Path(name)


def init(table, *targets, columns=None, ranges=None, **options):
    data = save(table, **options)
    request = Request("transfer", data, targets or ("safe",), reading=Reading.of(columns, ranges))
    write_params(PARAMS, choose_params(Path(), request))
    shutil.rmtree(RAW, ignore_errors=True)
    RAW.mkdir(parents=True)
    setup.snapshot(data, RAW, read_params())
    return TransferSettings.load()


def ingest(table, name="second/streets.csv", columns=None, ranges=None, **options):
    intake = Intake(Reading.of(columns, ranges), **options)
    with atomic(RAW) as draft:
        shutil.copytree(RAW, draft)
        return setup.snapshot(save(table, name), draft, read_params(), intake).tallies["Images"]


def held(*others):
    source = open_descriptors(RAW, TransferSettings.load().source)
    rows = source.rows({"safe": True})
    rows = rows.join(source.features(rows["image_id"], ["sky", "road", *others]))
    return rows.astype({"city": "str"}).set_index("image_id")


def assert_holds(*tables, others=()):
    expected = pd.concat(tables).set_index("id").sort_index()
    found = held(*others)
    assert found["city"].to_dict() == expected["city"].to_dict()
    columns = ["lat", "lon", "sky", "road", "safe", *others]
    np.testing.assert_allclose(found.loc[expected.index, columns], expected[columns].astype(float), rtol=1e-6)


@pytest.mark.parametrize("name", ["madrid/streets.csv", "perception.csv", ".hidden.csv", "export.dat"])
def test_another_city_is_added_whatever_its_file_is_called(name):
    first, madrid = streets("Oslo", "Quito"), streets("Madrid")
    init(first)
    assert ingest(madrid, name) == Tally(added=40, updated=0, kept=80)
    assert_holds(first, madrid)


@pytest.mark.parametrize("name", ["second/streets.csv", "corrected.csv"])
def test_a_newer_table_refreshes_its_rows_and_drops_no_row_label_or_column(name):
    first = streets("Oslo", "Quito").assign(wall=np.linspace(0, 1.234, 80))
    init(first, sep=";", decimal=",")
    newer = first.head(30).assign(safe=lambda rows: 10 - rows["safe"])
    with_gaps = newer.drop(columns=["wall", "road"]).rename(columns={"sky": "Sky"})
    with_gaps.loc[0, ["lat", "lon", "safe"]] = np.nan
    newer.loc[0, "safe"] = first["safe"][0]
    assert ingest(with_gaps, name) == Tally(added=0, updated=30, kept=50)
    assert_holds(newer, first.tail(50), others=["wall"])


def test_a_whole_new_version_is_copied_as_it_is():
    init(first := streets("Oslo", "Quito"))
    assert ingest(first.assign(sky=first["road"])) == Tally(added=0, updated=80, kept=0)
    assert [path.read_bytes() for path in RAW.iterdir()] == [Path("second/streets.csv").read_bytes()]


def test_only_replace_drops_rows():
    init(streets("Oslo", "Quito"))
    assert ingest(streets("Oslo", "Madrid"), replace=True) == Tally(added=40, updated=40, kept=0, removed=40)
    assert_holds(streets("Oslo", "Madrid"))


def test_ids_that_restart_in_another_city_get_its_name_each_time():
    first = streets("Oslo").assign(id=list(map(str, range(40))))
    madrid = streets("Madrid", seed=1).assign(id=first["id"])
    init(first)
    assert ingest(madrid) == Tally(added=40, updated=0, kept=40)
    newer = madrid.assign(safe=10 - madrid["safe"])
    assert ingest(newer) == Tally(added=0, updated=40, kept=40)
    assert_holds(first, newer.assign(id="Madrid/" + newer["id"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: streets("Oslo", seed=1), "with another position or photo"),
        (lambda rows: rows.assign(city="Oslo, Norway"), "Oslo0 is in Oslo in the snapshot"),
        (lambda rows: streets("Madrid").assign(safe=np.tile([1, 2, 3, 4, 5], 8)), "from 1 to 5.*--scale"),
        (lambda rows: streets("Madrid").eval("safe = safe * 10"), "--scale"),
        (lambda rows: streets("Madrid").eval("sky = sky * 100\nroad = road * 100"), "in one unit"),
        (lambda rows: streets("Madrid").drop(columns="sky"), "no column 'sky'"),
        (lambda rows: rows.assign(sky=rows["sky"].mask(rows.index == 30, -1)), "data row 31.*--range"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(change, message):
    init(first := streets("Oslo"))
    with pytest.raises(UserError, match=message):
        ingest(change(first))
    assert_holds(first)


def test_a_new_table_may_have_its_own_names_scale_and_codes():
    first, madrid = streets("Oslo"), streets("Madrid").assign(safe=np.tile([1, 2, 3, 4, 5], 8))
    init(first.rename(columns={"lat": "Y", "city": "Ort"}), columns={"lat": "Y", "city": "Ort"})
    spanish = madrid.rename(columns={"city": "ciudad", "sky": "cielo", "safe": "seguro"})
    spanish.loc[3, "road"] = -999
    names = {"city": "ciudad", "sky": "cielo", "safe": "seguro"}
    ingest(spanish, columns=names, ranges={"road": (0, 1)}, scale=(1, 5))
    madrid.loc[3, "road"] = np.nan
    assert_holds(first, madrid.assign(safe=np.tile([0, 2.5, 5, 7.5, 10], 8)))


@pytest.mark.parametrize("command", [init, ingest])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"lta": "lat"}}, "nothing is called 'lta'"),
        ({"columns": {"year": "taken"}}, "taken"),
        ({"ranges": {"rood": (0, 1)}}, "Did you mean road"),
    ],
)
def test_a_misspelt_option_is_an_error(command, options, message):
    init(streets("Oslo"))
    with pytest.raises(UserError, match=message):
        command(streets("Madrid"), **options)


def test_the_camera_and_copies_of_the_target_are_not_features(capsys):
    table = streets("Oslo", "Quito").rename(columns={"safe": "greenery"}).eval("greenery = greenery / 10")
    generator = np.random.default_rng(1)
    others = {name: generator.random(80) for name in ("heading", "compass_angle", "pitch", "tree_share")}
    table = table.assign(**others, is_pano=table["sky"] > 0.5, vegetation=table["greenery"])
    table["cover"] = (table["greenery"] * 100).mask(table.index % 7 == 0)
    settings = init(table, "greenery")
    assert settings.features.columns == ("sky", "road", "tree_share")
    assert settings.features.vegetation == ("tree_share",) and settings.tasks["greenery"].without_vegetation
    printed = capsys.readouterr().out
    assert "vegetation, a copy of greenery" in printed and "cover, a copy of greenery" in printed


@pytest.mark.parametrize(
    ("name", "is_green"),
    [
        ("GVI_mean", True),
        ("green_pct", True),
        ("GreenViewIndex", True),
        ("green_light", False),
        ("safe", False),
    ],
)
def test_green_view_is_known_by_its_words(name, is_green):
    settings = init(streets("Oslo").rename(columns={"safe": name}), name)
    assert settings.tasks[name].without_vegetation == is_green


def test_codes_are_classes_and_ratings_and_percentages_are_numbers():
    table = streets("Oslo", "Quito").assign(
        use=np.repeat([11, 21, 41, 82], 20), stars=np.tile(range(1, 6), 16)
    )
    table["safe"], table["sky"] = [f"{n}%" for n in range(80)], [f"{n // 2} %" for n in range(80)]
    settings = init(table, "use", "stars", "safe")
    assert [task.kind for task in settings.tasks.values()] == ["classification", "regression", "regression"]
    row = held().loc["Quito45"]
    assert row["safe"] / row["sky"] == pytest.approx(45 / 22)


@pytest.mark.parametrize(("column", "code"), [("safe", -999), ("sky", -999), ("sky", -1)])
def test_init_refuses_a_code_and_a_range_makes_it_missing_through_the_gate(column, code):
    table = streets("Oslo", "Quito", rows=250)
    table.loc[[5, 300], column] = code
    with pytest.raises(UserError, match=rf"'{column}', data row 6 .*--range"):
        init(table)
    init(table, ranges={column: (0, 10)})
    assert_holds(table.replace(code, np.nan))
    run_stages(Path(), "prepare", "gate")

    change_settings(Path(), {"transfer.source.ranges": {}})
    with pytest.raises(UserError, match=r"that is transfer\.source\.ranges"), options_as_settings("transfer"):
        run_stages(Path(), "prepare")
    ingest(corrected := table.replace(code, 0.5))
    assert_holds(corrected)


def test_hindi_and_thai_names_stay_whole():
    names = ["हरियाली", "हरियाला", "ความน่าอยู่ น้ำ"]
    table = streets("दिल्ली", "दिल्ला")
    settings = init(table.assign(**{name: table["safe"] + n + 1 for n, name in enumerate(names)}), *names)
    assert list(settings.tasks) == ["हरियाली", "हरियाला", "ความน่าอยู่_น้ำ"]
    assert set(held()["city"]) == {"दिल्ली", "दिल्ला"}


@pytest.mark.parametrize(
    ("sky", "message"), [(-999, "code for no value"), (40.5, "is a share in the project")]
)
def test_one_feature_of_codes_or_percentages_is_not_ingested(sky, message):
    init(streets("Oslo", "Quito"))
    with pytest.raises(UserError, match=message):
        ingest(streets("Madrid").assign(sky=sky))


def test_a_scale_is_for_the_labels_that_can_be_on_it():
    init(streets("Oslo", "Quito").assign(noise=np.linspace(50, 70, 80)), "safe", "noise")
    madrid = streets("Madrid").assign(safe=np.resize([1.0, 4, 7], 40), noise=np.linspace(50, 70, 40))
    with pytest.raises(UserError, match="--scale"):
        ingest(madrid)
    ingest(madrid, scale=(1, 7))
    assert set(held().query("city == 'Madrid'")["safe"]) == {0, 5, 10}


def test_all_of_a_citys_rows_under_another_citys_name_unite_the_two():
    table = streets("Oslo", "Quito", "Madrid")
    init(table)
    ingest(table[table["city"] == "Quito"].assign(city="Oslo"))
    assert_holds(table.replace({"city": {"Quito": "Oslo"}}))
