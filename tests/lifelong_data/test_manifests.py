import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong_data.support import RAW, start_project, street, write_manifest, write_photo
from lifelong_data.test_readers import rows, write

from streetshift.datasets import specs
from streetshift.datasets.surveys.collection import Wanted
from streetshift.datasets.surveys.formats import read_collection
from streetshift.errors import UserError
from streetshift.lifelong.data.labels import suggest_bounds
from streetshift.project.studies import lifelong
from streetshift.settings.base import read_params
from streetshift.settings.columns import Reading
from streetshift.settings.photos import PhotoSettings
from streetshift.tables.intake import Intake

RATINGS = np.random.default_rng(0).integers(1, 6, (12, 3))


def read(source, columns=None, ranges=None, **wanted):
    if isinstance(source, pd.DataFrame):
        Path("Lund").mkdir(exist_ok=True)
        source.to_csv(source := Path("Lund/table.csv"), index=False)
    return read_collection(Path(source), Wanted(Reading.of(columns, ranges), **wanted))


def by_rater(**columns):
    """Three rows a photo. Each of `columns` has a value for each rater."""
    photos = street("Lund", 12).drop(columns=["safe", "lively"])
    each = {name: np.tile(values, 12) for name, values in columns.items()}
    return photos.loc[photos.index.repeat(3)].reset_index(drop=True).assign(**each, safe=RATINGS.ravel())


def assert_means(found, name="safe", ratings=RATINGS):
    np.testing.assert_allclose(found.images[name], ratings.mean(axis=1))
    np.testing.assert_allclose(found.images[f"{name}_sd"], ratings.std(axis=1, ddof=1))


@pytest.mark.parametrize(
    "columns",
    [
        {"rater": ["r0", "r1", "r2"]},
        {"Bewerter": ["ann", "bo", "cy"]},
        {"Bewerter": [1, 2, 3], "Einkommen": [20, 20, 31]},
        {"worker": [7, 8, 9], "age": [30, 41, 52], "gender": ["f", "m", "f"]},
        {},
    ],
)
def test_a_row_for_each_rater_gives_a_mean_and_a_spread(columns):
    found = read(by_rater(**columns))
    assert found.dimensions == ["safe"]
    assert_means(found)
    assert found.images["sequence_id"].isna().all()


def test_a_column_for_each_rater_does_too():
    photos = street("Lund", 12).drop(columns=["safe", "lively"])
    found = read(photos.assign(**{f"safe_rater{n}": RATINGS[:, n] for n in range(3)}))
    assert found.dimensions == ["safe"]
    assert_means(found)


def test_ratings_on_two_questions_stay_apart():
    safe = by_rater(rater=["a", "b", "c"]).rename(columns={"safe": "rating"}).assign(x="safety")
    both = pd.concat([safe, safe.assign(x="lively", rating=6 - safe["rating"])])
    found = read(both)
    assert_means(found)
    assert_means(found, "lively", 6 - RATINGS)
    with pytest.raises(UserError, match="dimension=x"):
        read(both.replace({"safety": "sicher", "lively": "belebt"}))


def test_one_dimension_under_two_questions_is_not_pooled():
    day = by_rater(rater=["a", "b", "c"]).assign(question="by day")
    both = pd.concat([day, day.assign(question="at night", safe=6 - day["safe"])])
    assert read(day).dimensions == ["safe"]
    with pytest.raises(UserError, match=r"'at night' may put another question on 'safe'.*dimension=question"):
        read(both)
    found = read(both, {"dimension": "question"})
    assert_means(found, "by_day")
    assert_means(found, "at_night", 6 - RATINGS)
    assert read(both, {"dimension": "none"}).images["safe"].tolist() == [3] * 12


@pytest.mark.parametrize(("column", "given"), [("valid", None), ("ok", {"valid": "ok"})])
def test_ratings_marked_invalid_are_left_out(column, given):
    found = read(by_rater(rater=["a", "b", "c"], **{column: [1, 1, 0]}), given)
    assert found.dimensions == ["safe"]
    assert_means(found, ratings=RATINGS[:, :2])


def test_ratings_in_words_are_refused_as_such():
    with pytest.raises(UserError, match=r"'safe', data row 1.*'Very safe' is not a number"):
        read(by_rater(rater=["a", "b", "c"]).assign(safe=["Very safe", "Unsafe", "Safe"] * 12))


def test_the_count_and_error_of_a_score_are_no_dimensions():
    extra = dict.fromkeys(("n_ratings", "safe_n", "safe_se", "safe_count", "tree_count"), (3, 4) * 6)
    assert read(street("Lund", 12).assign(**extra)).dimensions == ["safe", "lively", "tree_count"]


def test_scores_beside_a_manifest_are_read_whatever_else_is_there(originals):
    photos = street("Lund", 6)
    write_manifest(originals, photos.drop(columns="safe").rename(columns={"lively": "distance_m"}))
    photos.to_csv(originals / "scores.csv", columns=["image_id", "safe", "lively"], index=False)
    assert read(originals).dimensions == ["safe", "lively"]
    assert read(originals, dimensions=("safe", "distance_m")).dimensions == ["distance_m", "safe"]

    write(originals / "votes.csv", "left,right,winner,question", "Lund-00,Lund-01,left,lively")
    start_project(originals)
    found = read(RAW)
    assert (found.scored, found.only_voted) == (["safe"], ["lively"])
    assert found.images["safe"].tolist() == photos["safe"].tolist()


def test_a_scored_manifest_takes_nothing_from_a_table_beside_it(originals):
    photos = street("Lund", 6)
    photos[["image_id"]].assign(wealthy=range(6)).to_csv(
        write_manifest(originals, photos).with_name("scores.csv")
    )
    assert read(originals).dimensions == ["safe", "lively"]
    assert read(originals, dimensions=("safe", "wealthy")).dimensions == ["safe", "wealthy"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [(["id,name", "7,tree"], "is the id"), (["id,safe,applicable", "Lund-00,7,True"], "a model's scores")],
)
def test_an_unrelated_table_or_a_models_scores_beside_votes_are_only_mentioned(originals, lines, cause):
    write(
        write_manifest(originals, street("Lund", 6).drop(columns=["safe", "lively"])).with_name("scores.csv"),
        *lines,
    )
    write(originals / "votes.csv", "left,right,winner,question", "Lund-00,Lund-01,left,lively")
    found = read(originals)
    assert (
        found.dimensions == ["lively"]
        and "scores.csv is not used" in found.notes[-1]
        and cause in found.notes[-1]
    )


def test_questions_are_not_taken_for_raters_or_lost_among_other_numbers():
    table = by_rater(question=[1, 2, 3]).rename(columns={"safe": "rating"})
    np.testing.assert_array_equal(read(table).images[["1", "2", "3"]], RATINGS)
    table = table.drop(columns="question").assign(topic=["a", "b", "c"] * 12, waited=np.arange(36) / 7)
    np.testing.assert_array_equal(read(table).images[["a_rating", "b_rating", "c_rating"]], RATINGS)


@pytest.mark.parametrize(("column", "value"), [("path", "other.png"), ("city", "Graz"), ("lat", 10.5)])
def test_an_id_that_names_two_photos_is_refused(column, value):
    table = by_rater(rater=["a", "b", "c"])
    table.loc[4, column] = value
    with pytest.raises(UserError, match=f"data row 5.*earlier row too, with another '{column}'"):
        read(table)


@pytest.mark.parametrize("again", [street("Lund", 12), street("Lund", 1).assign(safe=2.0)])
def test_rows_that_merely_repeat_are_refused(again):
    with pytest.raises(UserError, match=r"data row 13.*id of an earlier row too"):
        read(pd.concat([street("Lund", 12), again]))


def test_ratings_and_not_their_means_show_the_scale(originals):
    table = by_rater(rater=["a", "b", "c"]).assign(safe=[0, 5, 10, 3, 4, 5] * 6)
    start_project(write_manifest(originals, table))
    assert PhotoSettings.load().bounds == {"safe": (0, 10)}
    assert read(RAW).images["safe"].tolist() == [5, 4] * 6


def test_a_file_name_serves_as_the_id():
    found = read(write("m.csv", "filename,city,lat,long,safe", r"photos\0.jpg,Town,52,4,7.5"))
    assert rows(found.images, "image_id", "path", "lon", "safe") == [["photos/0.jpg", "photos/0.jpg", 4, 7.5]]


def test_what_describes_the_record_is_no_dimension():
    table = street("Lund", 24).assign(
        camera_height=2.5, is_pano=[0, 1] * 12, OBJECTID=range(50, 74), lfd=range(1, 25), n_raters=[4, 5] * 12
    )
    table = table.assign(location=np.arange(24) // 4, point_no=range(0, 48, 2), annotator=[1, 2] * 12)
    assert read(table.assign(user_rating=[3, 4] * 12)).dimensions == ["safe", "lively", "user_rating"]


def test_any_column_can_be_mapped_and_no_name_misspelt():
    table = street("Lund", 12).rename(columns={"path": "Datei", "city": "Stadt", "safe": "Q1"})
    found = read(table, {"path": "Datei", "city": "Stadt", "safe": "Q1"})
    assert found.images["safe"].tolist() == table["Q1"].tolist() and "q1" not in found.dimensions
    with pytest.raises(UserError, match="nothing is called 'ctiy'"):
        read(table, {"ctiy": "Stadt"})


def test_names_keep_their_vowel_marks():
    names = ["सुरक्षित", "सरक्षत", "น่าเบื่อ"]
    assert read(street("Lund", 12).assign(**dict.fromkeys(names, 3))).dimensions[2:] == names


@pytest.mark.parametrize("code", [-999, -1, 99])
def test_a_code_for_no_value_is_refused_or_missing(code):
    table = street("Lund", 30).rename(columns={"safe": "Safety"}).assign(Safety_sd=0.5)
    table.loc[3, ["Safety", "Safety_sd"]] = code
    with pytest.raises(UserError, match=r"'Safety', data row 4.*code for no value"):
        read(table)
    found = read(table, ranges={"safe": (0, 10)}).images
    assert found.index[found["safe"].isna()].tolist() == found.index[found["safe_sd"].isna()].tolist() == [3]
    with pytest.raises(UserError, match=r"'Safety', data row 4.*code for no value"):
        read(table, indicator="Safety")


def test_the_public_readers_refuse_codes_too():
    scores = [*np.linspace(2, 8, 9), -999]
    lines = [f"{n},{score},48.2,14.3,Linz,{n}.jpg" for n, score in enumerate(scores)]
    write("pp1.csv", "Image ID,QS_Safer,Lat,Lon,City,File_Location", *lines)
    write(Path("specs", specs.METADATA), "uuid,city,Image number", *(f"u{n},Abuja,{n}" for n in range(10)))
    write(
        Path("specs", specs.SCORES), "Image,Question,Score", *(f"{n},safe,{s}" for n, s in enumerate(scores))
    )
    for source in ("pp1.csv", "specs"):
        with pytest.raises(UserError, match=r"data row 10.*code for no value"):
            read(source)
        assert read(source, ranges={"safe": (0, 10)}).images["safe"].isna().tolist() == [False] * 9 + [True]


@pytest.fixture
def mapillary(originals):
    folder = originals / "Lund" / "photos"
    records = [
        {
            "filename": str(folder / f"{name}.jpg"),
            "filesize": 1000 + 7 * n,
            "MAPLatitude": 55.7,
            "MAPLongitude": 13.19 + n / 100,
            "MAPCompassHeading": {"TrueHeading": 10.5 * n, "MagneticHeading": 10.5 * n},
            "MAPOrientation": 1,
            "MAPSequenceUUID": "s",
        }
        for n, name in enumerate("abc")
    ]
    for record in records:
        write_photo(Path(record["filename"]))
    (folder / "description.json").write_text(json.dumps(records))
    return folder


@pytest.mark.parametrize("given", ["", "description.json"])
def test_mapillarys_description_with_scores_beside_it(mapillary, given):
    write(mapillary / "scores.csv", "photo,safe", "c.jpg,9", "a.jpg,2", "gone.jpg,5")
    start_project(mapillary / given)
    assert PhotoSettings.load().bounds == {"safe": (0, 10)}
    assert rows(read(RAW).images, "image_id", "city", "lat", "sequence_id", "safe") == [
        ["a.jpg", "Lund", 55.7, "s", 2],
        ["b.jpg", "Lund", 55.7, "s", None],
        ["c.jpg", "Lund", 55.7, "s", 9],
    ]
    assert any("1 rows on other photos, such as 'gone.jpg'" in note for note in read(mapillary).notes)


def test_votes_may_name_photos_by_their_files(mapillary):
    write(mapillary / "votes.csv", "left,right,winner", "a,b,left", "c,b,right")
    assert rows(read(mapillary).votes, "left", "right") == [["a.jpg", "b.jpg"], ["c.jpg", "b.jpg"]]


def test_votes_on_other_dimensions_are_named(mapillary):
    write(mapillary / "votes.csv", "left,right,winner,x", "a,b,left,safe", *["c,b,right,lively"] * 2)
    notes = read(mapillary, dimensions=("safe",)).notes
    assert "2 votes are on other dimensions, and are not used: lively." in notes


def test_a_description_of_the_data_set_does_not_hide_its_table():
    write("Lund/description.json", '{"title": "Streets"}')
    street("Lund", 3).to_csv("Lund/table.csv")
    assert read("Lund").dimensions == ["safe", "lively"]


def test_a_zip_without_cities_is_named_for_itself(originals):
    write_manifest(originals / "x", street("a", 4).drop(columns="city"))
    start_project(Path(shutil.make_archive(originals / "Graz", "zip", originals / "x")))
    assert set(read(RAW).images["city"]) == {"Graz"}


@pytest.mark.parametrize("dropped", [[], ["lat", "lon"]])
def test_several_cities_never_become_one_unasked(dropped):
    table = pd.concat([street("a", 6), street("b", 6, lat=30)]).drop(columns=dropped)
    table = table.rename(columns={"city": "Stadt"})
    with pytest.raises(UserError, match=r"no column 'city'.*--columns city=.*city=none"):
        read(table)
    assert set(read(table, {"city": "none"}).images["city"]) == {"Lund"}


def test_a_column_ruled_out_at_init_is_so_in_the_snapshot(originals):
    manifest = write_manifest(originals, street("Lund", 3).iloc[:, :5])
    lines = "left,right,winner,category", "Lund-00,Lund-01,left,park", "Lund-00,Lund-02,left,road"
    write(manifest.with_name("votes.csv"), *lines)
    start_project(originals, "photos.columns={dimension: none}")
    assert read(RAW).votes["dimension"].tolist() == ["score", "score"]


def test_ingest_reads_votes_by_its_options_and_stores_no_stray_word(originals):
    write(
        write_manifest(originals / "a", street("Lund", 3).iloc[:, :5]).with_name("votes.csv"),
        "Lund-00,Lund-01,left",
    )
    start_project(originals / "a")
    lines = "x,y,z", *["Graz-00,Graz-01,zwei"] * 2, "Graz-00,Graz-02,someone@example.org"
    write(write_manifest(originals / "b", street("Graz", 3, 30).iloc[:, :5]).with_name("votes.csv"), *lines)
    intake = Intake(Reading.of({"left": "x", "right": "y", "winner": "z"}, None), {"zwei": "right"})
    receipt = lifelong.snapshot(originals / "b", RAW, read_params(), intake)
    assert "'someone@example.org' (1)" in " ".join(receipt.notes)
    stored = pd.read_parquet(RAW / "votes.parquet")
    assert stored["outcome"].dropna().tolist() == ["left", "right", "right"]
    assert "someone" not in stored.to_csv()


@pytest.mark.parametrize(
    ("scores", "declared", "bounds"),
    [
        ([0.1, 0.9], (None, None), (0, 1)),
        ([-0.4, 0.9], (None, None), (-1, 1)),
        ([0.3, 8.4], (None, None), (0, 10)),
        ([1, 5], (None, None), (1, 5)),
        ([15, 35], (None, None), (0, 50)),
        ([-3.2, 2.9], (None, None), (-5, 5)),
        ([880, 1190], (None, None), (800, 1300)),
        ([0.512, 0.548], (None, None), (0.5, 0.56)),
        ([2, 6], (1, 7), (1, 7)),
        ([880, 1190], (0, None), (0, 1300)),
    ],
)
def test_suggested_bounds(scores, declared, bounds):
    assert suggest_bounds(pd.Series(scores), declared) == bounds


def test_a_declared_range_is_the_bounds(originals):
    manifest = write_manifest(originals, street("Lund", 6).rename(columns={"safe": "Safety"}))
    start_project(manifest, "photos.ranges={Safety: [1, 9]}")
    assert PhotoSettings.load().bounds == {"safe": (1, 9), "lively": (0, 10)}
