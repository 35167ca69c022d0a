import shutil
from pathlib import Path

import pandas as pd
import pytest
from lifelong_data.support import RAW, ingest, read, start_project, street, write_manifest, write_photo

from streetshift.errors import UserError
from streetshift.lifelong.data.bounds import suggest_bounds
from streetshift.project.create import create_project
from streetshift.project.request import Request
from streetshift.project.snapshots import ingest_data
from streetshift.runtime.hashing import files_under
from streetshift.settings.photos import PhotoSettings


def contents(folder):
    return {path: path.read_bytes() for path in files_under([folder])}


@pytest.mark.parametrize(
    ("scores", "bounds"),
    [
        ([0.1, 0.9], (0, 1)),
        ([0.3, 8.4], (0, 10)),
        ([1, 5], (0, 5)),
        ([8, 41], (0, 50)),
        ([-3.2, 2.9], (-5, 5)),
        ([880, 1190], (800, 1300)),
        ([0.512, 0.548], (0.5, 0.56)),
    ],
)
def test_suggested_bounds(scores, bounds):
    assert suggest_bounds(pd.Series(scores)) == bounds


def test_init_then_ingest_under_dvc_leaves_the_originals_alone(originals):
    first = write_manifest(originals / "first", street("Lund", 6).assign(private=1234))
    second = write_manifest(originals / "second", street("Graz", 6, lat=30))
    before = contents(originals)
    create_project(Path(), Request(study="lifelong", data=first, targets=("Safe",)))
    assert PhotoSettings.load().bounds == {"safe": (0, 10)}
    tracked = Path(f"{RAW}.dvc").read_text()
    ingest_data(second, None)

    assert Path(f"{RAW}.dvc").read_text() != tracked
    assert contents(originals) == before
    images = read(RAW).images
    assert images["city"].tolist() == ["Lund"] * 6 + ["Graz"] * 6
    assert not {"private", "lively"} & set(images)
    assert Path(images["path"][7]).read_bytes() == before[originals / "second/images/Graz-01.png"]

    # As after a change of branch: the record is another commit's.
    Path(f"{RAW}.dvc").write_text(tracked)
    with pytest.raises(UserError, match=r"is not what .* records\. Run `dvc checkout`"):
        ingest_data(first, None)
    shutil.rmtree(RAW)
    with pytest.raises(UserError, match="Run `dvc checkout`"):
        ingest_data(first, None)


def test_ingesting_refreshes_rows_and_photos_and_drops_no_other(originals):
    rows = street("Lund", 5)
    start_project(write_manifest(originals / "old", rows.assign(safe_sd=0.5)))
    newer = write_manifest(originals / "new", rows.head(2).assign(safe=9.5).drop(columns="lively"))
    write_photo(originals / "new/images/Lund-00.png", look="retaken")
    (originals / "new/images/Lund-01.png").unlink()
    ingest(newer)

    images = read(RAW).images
    assert images["safe"].tolist() == [9.5, 9.5, *rows["safe"][2:]]
    assert images["safe_sd"].isna().tolist() == [True, True, False, False, False]
    assert images["lively"].equals(rows["lively"])
    expected = [originals / age / path for age, path in zip(["new", *["old"] * 4], rows["path"], strict=True)]
    assert [Path(path).read_bytes() for path in images["path"]] == [path.read_bytes() for path in expected]
    assert len(files_under([RAW / "photos"])) == 5


def test_a_vote_ingested_twice_counts_once(originals):
    write_manifest(originals, street("Lund", 3).drop(columns=["safe", "lively"]))
    votes = "left,right,winner\n" + "Lund-00,Lund-01,left\n" * 2 + "Lund-00,Lund-01,?\n"
    (originals / "votes.csv").write_text(votes)
    start_project(originals)
    before = read(RAW).votes
    ingest(originals)
    pd.testing.assert_frame_equal(read(RAW).votes, before)

    (originals / "votes.csv").write_text(votes + "Lund-00,Lund-01,left\nLund-02,Lund-01,equal\n")
    ingest(originals)
    assert read(RAW).votes["outcome"].dropna().tolist() == ["left", "left", "left", "equal"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (street("Lund", 3).assign(city="Graz"), "Lund-00 is in Lund in the snapshot, and in Graz"),
        (street("LUND", 3), "look like one city"),
        (street("Graz", 3).assign(safe=70), "outside photos.bounds.safe"),
        (street("Graz", 3).drop(columns=["safe", "lively"]), "none of the dimensions"),
    ],
)
def test_new_data_that_does_not_fit_is_refused(originals, rows, message):
    start_project(write_manifest(originals / "old", street("Lund", 9)))
    before = contents(RAW)
    with pytest.raises(UserError, match=message):
        ingest(write_manifest(originals / "new", rows))
    assert contents(RAW) == before


def test_votes_cannot_be_added_to_a_dimension_that_has_scores(originals):
    start_project(write_manifest(originals / "old", street("Lund", 9)))
    write_manifest(originals / "new", street("Graz", 2).drop(columns="safe"))
    (originals / "new/votes.csv").write_text("left,right,winner,question\nGraz-00,Graz-01,left,safer\n")
    with pytest.raises(UserError, match="different scales"):
        ingest(originals / "new")


@pytest.mark.parametrize(
    ("changes", "targets", "message"),
    [
        ({"path": "elsewhere/photo.png"}, (), "None of the 3 photos was found, such as .*elsewhere"),
        ({"safe": 4}, (), "every image has the same 'safe'"),
        ({"safe": "high", "lively": "low"}, (), "has no scores"),
        ({}, ("quiet",), "no scores or votes for 'quiet'"),
    ],
)
def test_init_refuses(originals, changes, targets, message):
    manifest = write_manifest(originals, street("Lund", 3))
    street("Lund", 3).assign(**changes).to_csv(manifest, index=False)
    with pytest.raises(UserError, match=message):
        start_project(manifest, targets=targets)
