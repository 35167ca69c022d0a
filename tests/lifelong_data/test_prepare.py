import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelong_data.support import (
    DEFAULTS,
    change_settings,
    fates,
    ingest,
    prepared_images,
    start_project,
    street,
    write_manifest,
    write_votes,
)
from PIL import Image, PngImagePlugin
from typer.testing import CliRunner

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.lifelong.data.population import split_images
from streetshift.lifelong.stages import prepare, rate
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import files_under


def split(rows, **settings):
    rows = rows.reindex(columns=["image_id", "city", "lat", "lon", "sequence_id", "copy_group"])
    return split_images(rows, DEFAULTS.split.model_copy(update=settings)).tolist()


def test_the_spatial_split_holds_out_both_ends_behind_a_buffer():
    parts = [("val", 6), ("within_buffer", 1), ("train", 26), ("within_buffer", 1), ("test", 6)]
    expected = [fate for fate, count in parts for _ in range(count)]
    assert split(street("Lund"), buffer_m=200, column_m=100) == expected
    assert split(street("Lund"), buffer_m=200, column_m=100, test_side="west") == expected[::-1]


def test_a_sequence_that_reaches_the_test_side_is_not_trained_on():
    rows = street("Lund")
    rows.loc[[20, 39], "sequence_id"] = "drive"
    assert split(rows)[20] == "shares_held_out_sequence"


def test_a_city_without_positions_is_split_at_random_beside_one_with_them():
    rows = pd.concat([street("Lund"), street("Abuja", 100).drop(columns=["lat", "lon"])], ignore_index=True)
    rows.loc[20, "lat"] = np.nan
    found = split(rows)
    assert found[20] == "no_position"
    assert pd.Series(found[40:]).value_counts().to_dict() == {"train": 70, "val": 15, "test": 15}
    assert split(rows, seed=1)[40:] != found[40:]


@pytest.mark.parametrize("seed", range(3))
def test_the_random_split_keeps_chains_of_locations_and_sequences_whole(seed):
    rows = street("Lund", 90)
    # In each three images, the first two share a location and the last two a sequence.
    rows.loc[1::3, "lon"] = rows["lon"].shift()
    rows["sequence_id"] = (rows.index // 3).astype(str).where(rows.index % 3 > 0)
    threes = np.reshape(split(rows, method="random", seed=seed), (30, 3))
    assert (threes == threes[:, :1]).all()
    assert set(threes[:, 0]) == {"train", "val", "test"}


def test_identical_photos_are_merged_and_their_labels_averaged(originals):
    rows = street("Lund").assign(safe_sd=1.0)
    rows.loc[[20, 21, 39], "safe"] = [2, np.nan, 6]
    rows.loc[[20, 39], "safe_sd"] = [3, 4]
    write_manifest(originals, rows)
    photo = originals / "images/Lund-20.png"
    shutil.copyfile(photo, photo.with_stem("Lund-39"))
    caption = PngImagePlugin.PngInfo()
    caption.add_text("Title", "the same pixels in another file")
    Image.open(photo).save(photo.with_stem("Lund-21"), pnginfo=caption)
    (originals / "votes.csv").write_text(
        "left,right,winner,question\nLund-39,Lund-01,left,safe\nLund-39,Lund-20,left,safe\n"
    )
    start_project(originals)

    assert prepared_images().loc["Lund-20", ["safe", "safe_sd"]].tolist() == pytest.approx([0.4, 0.25])
    assert fates()[["Lund-20", "Lund-21", "Lund-39"]].tolist() == ["train", *["identical_image"] * 2]
    assert pd.read_parquet(paths.VOTES).to_numpy().tolist() == [["Lund-20", "Lund-01", "safe", "left"]]


def test_every_row_that_is_left_out_has_its_reason(originals):
    rows = street("Lund")
    rows.loc[12, ["safe", "lively"]] = np.nan
    rows.loc[13, "safe"] = np.nan
    manifest = write_manifest(originals, rows, street("Hamlet", 8, lat=30))
    (originals / "images/Lund-10.png").unlink()
    (originals / "images/Lund-11.png").write_text("<html>Not found</html>")
    start_project(manifest)

    images = prepared_images()
    assert fates()[["Lund-10", "Lund-11", "Lund-12"]].tolist() == [
        "photo_absent",
        "photo_unreadable",
        "no_score",
    ]
    assert set(fates().filter(like="Hamlet")) == {"city_too_small"}
    assert "train images of the 10 needed" in read_json(paths.SPLIT_SUMMARY)["cities_left_out"]["Hamlet"]
    assert (len(images), len(pd.read_csv(paths.LEFT_OUT))) == (37, 11)
    assert images.loc["Lund-13", ["safe", "lively"]].tolist() == pytest.approx(
        [np.nan, rows.at[13, "lively"] / 10], nan_ok=True
    )


def test_caps_apply_last_and_a_buffer_that_leaves_nothing_is_an_error(originals):
    start_project(write_manifest(originals, street("Lund")))
    whole = prepared_images()["partition"]
    change_settings("photos.caps.train=12")
    capped = prepared_images()["partition"]
    assert capped.equals(whole[capped.index])
    assert capped.value_counts().to_dict() == whole.value_counts().to_dict() | {"train": 12}

    change_settings("photos.split.buffer_m=9000")
    with pytest.raises(UserError, match=r"No city has enough images.*buffer_m"):
        prepared_images()


@pytest.mark.parametrize("method", ["spatial", "random"])
def test_row_order_changes_nothing(originals, method):
    rows = pd.concat([street("Lund"), street("Graz", lat=30)])
    results = []
    for order in (rows, rows.sample(frac=1, random_state=0)):
        write_manifest(originals, order)
        shutil.copyfile(originals / "images/Lund-20.png", originals / "images/Lund-30.png")
        start_project(originals, f"photos.split.method={method}")
        prepared_images()
        results.append([path.read_bytes() for path in (paths.IMAGES, paths.MANIFEST)])
    assert results[0] == results[1]


@pytest.mark.parametrize(("split", "ratings"), [("spatial", "trueskill"), ("random", "bradley_terry")])
def test_appending_a_city_leaves_the_others_as_they_were(originals, split, ratings):
    for rows in (street("Lund"), street("Graz", lat=30)):
        write_votes(write_manifest(originals / rows.at[0, "city"], rows).parent, rows)
    start_project(originals / "Lund", f"photos.split.method={split}", f"photos.ratings.method={ratings}")
    before = prepared_images()
    ingest(originals / "Graz")
    after = prepared_images()

    assert before["wealthy"].corr(before["lively"]) > 0.7
    pd.testing.assert_frame_equal(after[after["city"] == "Lund"], before, check_exact=True)
    assert read_json(paths.DATASET)["cities"] == ["Lund", "Graz"]
    for table in Path("data").rglob("*.parquet"):
        assert "ada-lovelace" not in pd.read_parquet(table).to_csv()


@pytest.mark.parametrize("linked", [False, True])
def test_the_order_of_cities_and_of_timed_votes_changes_no_byte(originals, linked):
    streets = street("Lund"), street("Graz", lat=30)
    write_votes(write_manifest(originals, *streets).parent, *streets)
    votes = pd.read_csv(originals / "votes.csv")
    votes.assign(timestamp=votes.index % 50).to_csv(originals / "votes.csv", index=False)
    results = []
    for _ in range(2):
        start_project(originals)
        if linked:
            change_settings("photos.source=../originals")
        prepared_images()
        results.append(
            {path: path.read_bytes() for path in files_under([Path("data/prepared"), Path("metrics")])}
        )
        for path in originals.glob("*.csv"):
            pd.read_csv(path, dtype=str)[::-1].to_csv(path, index=False)
    assert results[0] == results[1]


def test_no_output_holds_a_voters_id_even_from_a_garbled_vote(originals):
    rows = street("Lund")
    write_votes(write_manifest(originals, rows).parent, rows)
    garbled = [
        "Lund-01,ada-lovelace",
        "Lund-01,Lund-02,ada-lovelace,wealthier,left",
        "ada-lovelace,Lund-01,Lund-02,left,wealthier",
        "Lund-01,Lund-02,left,wealthier,ada-lovelace,ada-lovelace",
    ]
    with (originals / "votes.csv").open("a") as votes:
        votes.write("\n".join(garbled))
    start_project(originals)
    prepared_images()
    CliRunner().invoke(app, ["rate", str(originals / "votes.csv"), "--out", "scores.csv"])
    assert len(pd.read_csv(paths.JUNK_VOTES)) == len(pd.read_csv("scores.junk.csv")) == len(garbled)
    for path in files_under([Path.cwd()]):
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"lovelace" not in content, path


def test_cities_stream_by_their_earliest_imagery(originals):
    streets = (
        street("Oslo"),
        street("Lund", lat=20).assign(year=2019),
        street("Graz", lat=30).assign(year=2021),
    )
    streets[2].loc[0, "year"] = 2015
    start_project(write_manifest(originals, *streets))
    prepared_images()
    assert read_json(paths.DATASET)["cities"] == ["Graz", "Lund", "Oslo"]


def test_the_indicator_comes_from_a_column_or_from_each_city(originals):
    manifest = write_manifest(originals, street("Lund").assign(rent=range(40)))
    start_project(manifest, "photos.indicator=rent")
    images = prepared_images()
    assert images["indicator"].tolist() == list(range(40))
    assert "rent" not in images

    change_settings("photos.indicator=income")
    with pytest.raises(UserError, match="has no 'income'"):
        prepared_images()
    change_settings("photos.indicator={Lund: 2.5}")
    assert set(prepared_images()["indicator"]) == {2.5}
    change_settings("photos.indicator=null")
    assert "indicator" not in prepared_images()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("photos.bounds.safe=[0, 5]", r"outside the scale of 0 to 5.*widen photos.bounds.safe"),
        ("photos.bounds.safe=[5, 0]", r"photos.bounds.safe: bounds are \[lowest, highest\]"),
        ("photos.bounds.quiet=[0, 5]", "No image has a score for 'quiet'"),
        ("photos.indicator={Lnud: 1}", "'Lnud', which is not a city"),
        ("photos.split.val_share=0.9", "nothing to train on"),
    ],
)
def test_settings_that_do_not_fit_the_data(originals, assignment, message):
    start_project(write_manifest(originals, street("Lund", 5)))
    change_settings(assignment)
    with pytest.raises(UserError, match=message):
        prepared_images()


def test_linked_photos_get_paths_from_the_project_root(originals):
    rows = street("Lund")
    manifest = write_manifest(originals, rows.assign(path=[str(originals / path) for path in rows["path"]]))
    (originals / "images/Lund-20.png").write_text("an error message could name this file")
    start_project(manifest)
    change_settings("photos.source=../originals/manifest.csv")
    assert prepared_images().at["Lund-00", "path"] == "../originals/images/Lund-00.png"
    for table in Path("data").rglob("*.parquet"):
        assert str(originals) not in pd.read_parquet(table).to_csv()


@pytest.mark.parametrize(("stage", "folder"), [(rate, paths.RATED), (prepare, paths.PREPARED)])
def test_a_stage_that_fails_as_it_writes_leaves_its_old_folder_whole(originals, monkeypatch, stage, folder):
    start_project(write_manifest(originals, street("Lund")))
    prepared_images()
    old = {path: path.read_bytes() for path in files_under([folder])}
    ingest(write_manifest(originals, street("Pune", lat=20)))
    if stage is prepare:
        rate.run()
    monkeypatch.setattr(stage, "write_csv", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stage.run()
    assert {path: path.read_bytes() for path in files_under([folder])} == old
