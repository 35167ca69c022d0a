import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong_data.support import RAW, ingest, read, start_project, street, write_manifest, write_photo

from streetshift.errors import UserError
from streetshift.project.create import create_project
from streetshift.project.params import Request
from streetshift.project.snapshots import ingest_data
from streetshift.project.studies import lifelong
from streetshift.runtime.hashing import files_under
from streetshift.settings.base import read_params
from streetshift.settings.columns import Reading
from streetshift.settings.photos import PhotoSettings
from streetshift.tables.intake import Intake, Tally


def contents(folder):
    return {path: path.read_bytes() for path in files_under([folder])}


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


def add(data, **options):
    return lifelong.snapshot(data, RAW, read_params(), Intake(**options)).tallies


def test_a_table_with_gaps_erases_nothing_and_only_replace_drops_rows(originals):
    rows = street("Lund", 6).assign(year=2019, sequence_id="drive")
    start_project(write_manifest(originals / "old", rows))
    newer = rows.head(2).drop(columns=["lat", "lon", "year", "sequence_id"]).assign(safe=[np.nan, 7])
    assert add(write_manifest(originals / "new", newer)) == {"Photos": Tally(added=0, updated=2, kept=4)}
    rows.loc[1, "safe"] = 7
    columns = ["lat", "lon", "year", "sequence_id", "safe", "lively"]
    assert read(RAW).images[columns].to_numpy().tolist() == rows[columns].to_numpy().tolist()

    tallies = add(write_manifest(originals / "other", street("Graz", 3, lat=30)), replace=True)
    assert tallies == {"Photos": Tally(added=3, updated=0, kept=0, removed=6)}
    assert read(RAW).images["city"].tolist() == ["Graz"] * 3 and len(files_under([RAW / "photos"])) == 3


def test_ids_that_restart_in_another_city_get_its_name_in_its_votes_too(originals):
    for city, lat in (("Lund", 10), ("Graz", 30)):
        rows = street(city, 3, lat).drop(columns=["safe", "lively"]).assign(image_id=["1", "2", "3"])
        write_manifest(originals / city, rows)
        (originals / city / "votes.csv").write_text("left,right,winner\n1,2,left\n2,3,right\n")
    start_project(originals / "Lund")
    assert add(originals / "Graz")["Votes"] == Tally(added=2, updated=0, kept=2)
    assert add(originals / "Graz") == {"Photos": Tally(0, 3, 3), "Votes": Tally(0, 2, 2)}
    assert read(RAW).images["image_id"].tolist() == ["1", "2", "3", "Graz/1", "Graz/2", "Graz/3"]
    assert read(RAW).votes["left"].tolist() == ["1", "2", "Graz/1", "Graz/2"]


def test_a_new_manifest_may_have_its_own_names_and_scale(originals):
    first = write_manifest(originals / "old", street("Lund", 12).rename(columns={"city": "Ort"}))
    start_project(first, "photos.columns.city=Ort")
    graz = street("Graz", 15, lat=30).drop(columns=["safe", "lively"])
    newer = write_manifest(originals / "new", graz.assign(sicher=[1, 2, 3, 4, 5] * 3, sicher_sd=0.4))
    add(newer, reading=Reading.of({"safe": "sicher"}, None), scale=(1, 5))
    added = read(RAW).images.query("city == 'Graz'")
    assert added["safe"].tolist() == [0, 2.5, 5, 7.5, 10] * 3
    np.testing.assert_allclose(added["safe_sd"], 1)


def test_only_the_labels_on_the_given_scale_are_converted(originals):
    start_project(write_manifest(originals / "old", street("Lund", 12)))
    graz = street("Graz", 15, lat=30).assign(safe=[1, 2, 3, 4, 5] * 3, lively=[2, 3, 4, 4.5, 9] * 3)
    add(write_manifest(originals / "new", graz), scale=(1, 5))
    added = read(RAW).images.query("city == 'Graz'")
    assert added["safe"].tolist() == [0, 2.5, 5, 7.5, 10] * 3
    assert added["lively"].tolist() == graz["lively"].tolist()


@pytest.mark.parametrize("first", [1, 3])
def test_a_further_rater_never_replaces_the_earlier_ones(originals, first):
    ratings = np.random.default_rng(0).integers(1, 6, (first + 1, 12))
    photos = street("Lund", 12).drop(columns="lively")
    each = [photos.assign(rater=f"rater-{n}", safe=given) for n, given in enumerate(ratings)]
    start_project(write_manifest(originals, *each[:first]))
    with pytest.raises(UserError, match=r"lacks earlier ratings.*in one table.*--replace"):
        add(write_manifest(originals, each[-1]))
    for _ in range(2):
        add(write_manifest(originals, *each[::-1]))
        np.testing.assert_allclose(read(RAW).images["safe"], ratings.mean(axis=0))
    assert len(read(RAW).ratings) == ratings.size
    with pytest.raises(UserError, match="lacks earlier ratings"):
        add(write_manifest(originals, each[-1].drop(columns="rater")))
    add(originals, replace=True)
    assert read(RAW).images["safe"].tolist() == ratings[-1].tolist() and read(RAW).ratings.empty


@pytest.mark.parametrize("other_round", [0, 200])
@pytest.mark.parametrize(
    ("correct", "usable"),
    [
        (lambda votes: votes.assign(valid=np.arange(100) % 20 > 0), 95),
        (lambda votes: votes.assign(valid=np.arange(100) < 40), 40),
        (lambda votes: votes.assign(winner=votes["winner"].map({"left": "right", "right": "left"})), 100),
        (lambda votes: votes.assign(left=votes["right"], right=votes["left"]), 100),
    ],
)
def test_withdrawn_or_corrected_votes_need_replace(originals, correct, usable, other_round):
    photos, rng = street("Lund", 40).drop(columns=["safe", "lively"]), np.random.default_rng(0)
    write_manifest(originals, photos)
    pairs = [rng.choice(photos["image_id"], 2, replace=False) for _ in range(100 + other_round)]
    votes = pd.DataFrame(pairs, columns=["left", "right"])
    votes["winner"] = rng.choice(["left", "right"], len(votes))
    votes.to_csv(originals / "votes.csv", index=False)
    start_project(originals)
    correct(votes[:100]).to_csv(originals / "votes.csv", index=False)
    with pytest.raises(UserError, match=r"another winner or are marked invalid.*--replace"):
        add(originals)
    add(originals, replace=True)
    assert add(originals)["Votes"] == Tally(added=0, updated=usable, kept=0)
    assert read(RAW).votes["left"].count() == usable


def test_another_round_of_votes_counts_whole_and_an_overlapping_export_once(originals):
    ids = street("Lund", 8)["image_id"].to_numpy()
    write_manifest(originals, street("Lund", 8).drop(columns=["safe", "lively"]))
    generator = np.random.default_rng(0)
    pairs = np.array([generator.choice(ids, 2, replace=False) for _ in range(150)])
    votes = pd.DataFrame(pairs, columns=["left", "right"]).assign(
        winner=generator.choice(["left", "right"], 150)
    )
    votes[:50].to_csv(originals / "votes.csv", index=False)
    start_project(originals)
    for export, added in ((votes[50:100], 50), (votes[80:], 50), (votes.sample(frac=1, random_state=0), 0)):
        export.to_csv(originals / "votes.csv", index=False)
        assert add(originals)["Votes"].added == added
    assert read(RAW).votes["left"].tolist() == votes["left"].tolist()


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
        (street("Graz", 3).assign(safe=70), "from 70 to 70.*--scale"),
        (street("Graz", 15).assign(safe=[1, 2, 3, 4, 5] * 3), "from 1 to 5.*--scale"),
        (street("Graz", 15).assign(safe=[11, *range(10), 5, 5, 5, 5]), "widen photos.bounds.safe"),
        (
            street("Graz", 9, lat=10.1).assign(city="Lund", image_id=street("Lund", 9)["image_id"]),
            "another position",
        ),
        (street("Graz", 3).drop(columns=["safe", "lively"]), "none of the dimensions"),
    ],
)
def test_new_data_that_does_not_fit_is_refused(originals, rows, message):
    start_project(write_manifest(originals / "old", street("Lund", 9)))
    before = contents(RAW)
    with pytest.raises(UserError, match=message):
        ingest(write_manifest(originals / "new", rows))
    assert contents(RAW) == before


def test_all_of_a_citys_rows_under_another_citys_name_unite_the_two(originals):
    start_project(write_manifest(originals / "old", street("Lund", 9)))
    rows = street("Graz", 6, lat=10.1)
    ingest(write_manifest(originals / "second", rows))
    with pytest.raises(UserError, match="ingest all 6 of its images under that city's name"):
        ingest(write_manifest(originals / "part", rows.head(5).assign(city="Lund")))
    ingest(write_manifest(originals / "whole", rows.assign(city="Lund")))
    images = read(RAW).images
    assert images["city"].tolist() == ["Lund"] * 15 and set(rows["image_id"]) < set(images["image_id"])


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
