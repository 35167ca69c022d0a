import shutil
from pathlib import Path

import pandas as pd
import pytest
from lifelong_data.support import prepared_images, read, start_project, write_photo

from streetshift.datasets import specs
from streetshift.datasets.surveys.collection import PAPER_DIMENSIONS
from streetshift.datasets.surveys.votes import read_vote_table, read_votes
from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.runtime.files import read_json

SAFE, BORING = "50a68a51fdc9f05596000002", "50f62c68a84ea7c5fdd2e456"


def write(path, *lines, separator=","):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(line.replace(",", separator) + "\n" for line in lines), encoding="utf-8")
    return path


def rows(table, *columns):
    return table[list(columns)].astype(object).where(table.notna(), None).to_numpy().tolist()


def votes_of(*lines, **options):
    return read_votes(read_vote_table(write("votes.csv", *lines)), **options)


def test_votes_without_a_header_keep_their_first_row():
    assert rows(votes_of("a,b,left", "b,c,equal"), "left", "right", "outcome") == [
        ["a", "b", "left"],
        ["b", "c", "equal"],
    ]


def test_a_winner_may_be_a_side_a_tie_or_an_id():
    votes = votes_of("winner,left,right", "LEFT,a,b", "tie,a,b", "b,a,b", "c,a,b")
    assert rows(votes, "outcome", "reason") == [
        ["left", None],
        ["equal", None],
        ["right", None],
        [None, "invalid_outcome"],
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1,5,1,safe", "3,4,2,safe", "4,5,1,safe"], "'winner', data row 2.*is not left, right"),
        (["a,b,left,safe", "a,1.23457E+16,left,safe"], "'right', data row 2.*spreadsheet has rounded"),
        (["a,b,left,City"], "'question', data row 1.*name of another column"),
    ],
)
def test_votes_that_would_be_misread_are_refused(lines, message):
    with pytest.raises(UserError, match=message):
        votes_of("left,right,winner,question", *lines)


def test_a_junk_vote_keeps_its_place_and_none_of_its_cells():
    votes = votes_of("left,right,choice,study_id", f"a,b,left,{SAFE}", f",voter7,left,{SAFE}", "a,b,left,x")
    assert rows(votes, "row", "right", "reason") == [
        [1, "b", None],
        [2, None, "missing_image_id"],
        [3, None, "unknown_question"],
    ]


@pytest.mark.parametrize(
    ("header", "early", "late"),
    [("timestamp", "999", "1000"), ("day,time", "2014-07-23,17:52:42", "2016-03-12,01:02:00")],
)
def test_votes_are_taken_in_the_order_cast(header, early, late):
    lines = f"left,right,choice,{header}", f"c,d,left,{late}", f"b,c,left,{early}", f"a,b,left,{late}"
    assert votes_of(*lines)["left"].tolist() == ["b", "a", "c"]
    assert votes_of(*lines, by_time=False)["left"].tolist() == ["c", "b", "a"]


def test_a_short_or_long_line_is_one_junk_vote():
    votes = votes_of("left,right,winner", "a,b,left", "b,c", "c,d,right", "d,e,left,x", "e,f,equal")
    assert rows(votes, "row", "left", "reason") == [
        [1, "a", None],
        [2, None, "malformed_row"],
        [3, "c", None],
        [4, None, "malformed_row"],
        [5, "e", None],
    ]


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d %H:%M:%S"]
)
def test_dates_as_spreadsheets_write_them(form):
    days = {"c": "2014-03-01 09:00", "a": "2013-12-25 21:00", "b": "2014-02-04 15:00"}
    lines = [f"{name},z,left,{pd.Timestamp(day):{form}}" for name, day in days.items()]
    assert votes_of("left,right,choice,date", *lines)["left"].tolist() == ["a", "b", "c"]


def test_ambiguous_dates_are_not_guessed_at():
    with pytest.raises(UserError, match=r"'date', data row 1.*day or its month first"):
        votes_of("left,right,choice,date", "b,c,left,02/01/2014", "a,b,left,01/02/2014")


def test_a_manifest_gives_scores_and_not_metadata():
    manifest = write(
        "in/photos.csv",
        "ID,File,City,Latitude,lng,heading,Safety,Safety SD,Live nearby,income,note",
        r"007,sub\a.jpg,Lund,55.7,13.2,90,4.5,0.3,NULL,100,x",
        "008,b.jpg,Lund,,,180,,,2,200,y",
    )
    found = read(manifest, indicator="income")
    assert found.dimensions == ["safe", "live_nearby"]
    assert rows(found.images, "image_id", "path", "lat", "safe", "safe_sd", "live_nearby", "indicator") == [
        ["007", "in/sub/a.jpg", 55.7, 4.5, 0.3, None, 100],
        ["008", "in/b.jpg", None, None, None, 2, 200],
    ]
    assert read(manifest, dimensions=("heading",)).dimensions == ["heading"]
    assert read(manifest, exclude=("safe", "income")).dimensions == ["live_nearby"]
    with pytest.raises(UserError, match=r"--exclude incme: .* has no such column"):
        read(manifest, exclude=("incme",))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image_id,city,safe", "a,Lund,1"], "no column 'path'.*--columns path="),
        (["image_id,city,path,safe", "a,Lund,a.jpg,1", "b,Lund,b.jpg,1O"], "'safe', data row 2"),
        (["image_id,city,path,safe,safe_sd", "a,Lund,a.jpg,1,-1"], "not a standard deviation"),
        (["image_id,city,path,safe,safety", "a,Lund,a.jpg,1,2"], "rename the column 'safety'"),
        (["a,b,left", "b,c,right"], "votes but no cities or photos"),
    ],
)
def test_a_bad_manifest_is_refused(lines, message):
    with pytest.raises(UserError, match=message):
        read(write("table.csv", *lines))


@pytest.fixture
def archive():
    """Place Pulse 2.0 as its zip unpacks: tab-separated, behind an unnamed index."""
    tables = {
        "places": [",_id,place_name", "0,p1,New York"],
        "locations": [",_id,heading,loc.0,loc.1,place_id", "0,a1,5,40.7,-74.0,p1", "1,b2,9,40.8,-73.9,p1"],
        "votes": [
            ",_id,choice,left,right,study_id,timestamp,voter_uniqueid",
            f"0,v1,equal,a1,b2,{BORING},2013-05-02 10:00:00,someone",
            f"1,v2,right,a1,b2,{SAFE},2013-05-01 10:00:00,someone",
        ],
        "qscores": [
            ",_id,location_id,num_votes,place_id,study_id,trueskill.score,trueskill.stds.-1",
            f"0,q1,b2,4,p1,{SAFE},31.5,4.25",
        ],
    }
    for name, lines in tables.items():
        write(f"pp/{name}.tsv", *lines, separator="\t")
    write_photo(Path("pp/images/40.7_-74.0_a1_NewYork.JPG"))
    return Path("pp")


def test_the_place_pulse_archive(archive):
    found = read(archive)
    assert rows(found.images, "image_id", "city", "lat", "lon", "path") == [
        ["a1", "New York", 40.7, -74.0, "pp/images/40.7_-74.0_a1_NewYork.JPG"],
        ["b2", "New York", 40.8, -73.9, None],
    ]
    assert rows(found.votes, "dimension", "outcome") == [["safe", "right"], ["boring", "equal"]]
    assert found.scored == []
    assert read(archive / "votes.tsv").images.equals(found.images)


def test_published_scores_stand_in_for_absent_votes(archive):
    (archive / "votes.tsv").unlink()
    assert rows(read(archive).images, "safe", "safe_sd") == [[None, None], [31.5, 4.25]]


def test_real_published_scores(archive, shared_data):
    (archive / "votes.tsv").unlink()
    shutil.copyfile(shared_data / "place-pulse-2/qscores-two-rows.tsv", archive / "qscores.tsv")
    published = pd.read_csv(archive / "qscores.tsv", sep="\t")
    locations = (archive / "locations.tsv").read_text()
    (archive / "locations.tsv").write_text(locations.replace("b2", published.at[1, "location_id"]))
    assert read(archive).images.at[1, "safe"] == pytest.approx(published.at[1, "trueskill.score"])


def test_the_zip_itself_can_be_given(archive, originals):
    start_project(Path(shutil.make_archive(originals / "download", "zip", ".", archive)))
    found = read(Path("data/raw/lifelong"))
    assert found.dimensions == ["boring", "safe"]
    assert Path(found.images["path"][0]).read_bytes() == next(archive.glob("images/*")).read_bytes()


def test_a_damaged_zip_is_refused():
    with pytest.raises(UserError, match="cannot be unpacked"):
        start_project(write("download.zip", "half a download"))


@pytest.mark.parametrize(
    "positions", ["lat_right,long_right,lat_left,long_left", "long_right,lat_right,long_left,lat_left"]
)
def test_votes_clean_with_its_coordinate_names_either_way_round(positions):
    path = write(
        "pp/votes_clean.csv",
        f",no,study_id,left,right,voter_uniqueid,choice,study_question,place_name_right,place_name_left,{positions}",
        f"0,1,{SAFE},a1,b2,someone,left,safer,Boston,New York,junk,junk,40.7,-74.0",
        f"1,2,{BORING},b2,a1,someone,left,more boring,New York,Boston,40.7,-74.0,42.3,-71.1",
        f"2,3,{SAFE},zz,a1,someone,<script>,safer,New York,Nowhere,40.7,-74.0,0,0",
    )
    write_photo(Path("pp/photos/b2.jpg"))
    found = read(path.parent)
    assert rows(found.images, "image_id", "city", "lat", "lon", "path") == [
        ["a1", "New York", 40.7, -74.0, None],
        ["b2", "Boston", 42.3, -71.1, "pp/photos/b2.jpg"],
    ]
    assert rows(found.votes, "dimension", "reason") == [
        ["safe", None],
        ["boring", None],
        [None, "invalid_outcome"],
    ]


def test_votes_without_cities_get_them_from_positions():
    path = write(
        "pp/final_data.csv",
        "left_id,right_id,winner,left_lat,left_long,right_lat,right_long,category",
        "a,c,left,40.70,-74.00,-33.9,151.2,safety",
        "b,d,equal,40.85,-73.90,-33.9,151.2,wealthy",
    )
    write_photo(Path("pp/images/40.70_-74.00_a_NewYork.JPG"))
    found = read(path)
    assert found.images["city"].tolist() == ["NewYork", "NewYork", "33.9S 151.2E", "33.9S 151.2E"]
    assert found.dimensions == ["safe", "wealthy"]


def test_the_place_pulse_1_score_table():
    path = write(
        "pp/scores.csv",
        "\ufeffImage ID,QS_Safer,Error_QS_Safer,QS_Unique,Error_QS_Unique,Lat,Lon,City,Heading,File_Location",
        "12,4.25,0.5,NULL,NULL,48.2,14.3,Linz,NULL,/images/id_12_400_300.jpg",
        "13,6.75,0.25,3.5,0.75,48.3,14.3,Linz,20,/images/id_13_400_300.jpg",
        separator=";",
    )
    write_photo(Path("pp/images/id_12_400_300.jpg"))
    found = read(path)
    assert found.dimensions == ["safe", "unique"]
    assert rows(found.images, "image_id", "path", "safe", "safe_sd", "unique") == [
        ["12", "pp/images/id_12_400_300.jpg", 4.25, 0.5, None],
        ["13", None, 6.75, 0.25, 3.5],
    ]


def test_specs_joins_labels_to_photos_by_image_number():
    folder = Path("specs")
    write(
        folder / specs.METADATA,
        ",uuid,city,Relabelled Name,Image number",
        "0,u-b,Abuja,Image_2,2",
        "1,u-a,San Francisco,Image_1,1",
    )
    write(
        folder / specs.SCORES, ",Image,Question,Score,Num_comparisons", "0,1,walk,6.5,20", "1,2,walk,3.5,21"
    )
    write(folder / specs.VOTES, "Respondent,Question,Left_image,Right_image,Score", "someone,walk,1,2,left")
    write_photo(folder / "svi/San Francisco/u-a.jpeg")
    found = read(folder)
    assert rows(found.images, "image_id", "path", "walkable") == [
        ["u-b", None, 3.5],
        ["u-a", "specs/svi/San Francisco/u-a.jpeg", 6.5],
    ]
    assert rows(found.votes, "left", "right", "dimension", "outcome") == [["u-a", "u-b", "walkable", "left"]]
    assert found.only_voted == []


def test_real_specs_has_the_seven_dimensions(shared_data):
    start_project(shared_data / "specs")
    images = prepared_images()
    assert tuple(read_json(paths.DATASET)["dimensions"]) == PAPER_DIMENSIONS
    assert images[list(PAPER_DIMENSIONS)].notna().all(axis=None)
    assert (len(images), images["city"].nunique()) == (101, 5)


def test_the_real_score_table_agrees_with_the_real_manifest(shared_data):
    columns = ["city", "lat", "lon", "safe", "unique", "upperclass"]
    table, manifest = (
        read(shared_data / f"place-pulse-1/{name}.csv").images.set_index("image_id")[columns]
        for name in ("scores", "manifest")
    )
    assert (len(table), len(manifest)) == (4136, 2165)
    pd.testing.assert_frame_equal(table.loc[manifest.index], manifest)


def test_real_votes_clean_puts_its_cities_in_the_right_place(shared_data):
    found = read(shared_data / "place-pulse-2/votes-boston-new-york.csv")
    centres = found.images.groupby("city")[["lat", "lon"]].mean().round()
    assert centres.T.to_dict("list") == {"Boston": [42, -71], "New York": [41, -74]}
    assert found.votes["outcome"].value_counts().to_dict() == {"left": 412, "right": 409, "equal": 134}
