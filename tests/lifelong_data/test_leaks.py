"""Copies, places and votes, from a user's files through the snapshot, the split and the gate."""

import shutil

import numpy as np
import pandas as pd
import pytest
from lifelong_data.support import (
    change_settings,
    fates,
    prepared_images,
    start_project,
    street,
    write_manifest,
)
from PIL import Image, ImageOps

from streetshift.errors import UserError
from streetshift.lifelong import paths
from streetshift.lifelong.stages import gate
from streetshift.runtime.files import read_json

EDITS = [
    lambda photo: photo.resize((90, 90)),
    lambda photo: photo.crop((20, 4, 156, 140)),
    lambda photo: ImageOps.mirror(photo).convert("L"),
]


def copy_photos(folder, copies):
    """Make each key's photo an edited copy of its value's."""
    for number, (copy, original) in enumerate(copies.items()):
        photo = Image.open(folder / f"images/{original}.png").resize((160, 160))
        EDITS[number % len(EDITS)](photo).save(folder / f"images/{copy}.png")


def unlocated(city, count):
    return street(city, count).drop(columns=["lat", "lon"])


def test_copies_without_positions_keep_their_rows_on_one_side(originals, capsys):
    rows = unlocated("Lund", 60)
    copies = dict(zip(rows["image_id"][30:], rows["image_id"][:30], strict=True))
    copy_photos(write_manifest(originals, rows).parent, copies)
    start_project(originals)
    images = prepared_images()
    gate.run()

    assert images["partition"][list(copies)].tolist() == images["partition"][list(copies.values())].tolist()
    assert images["partition"].value_counts().to_dict() == pytest.approx(
        {"train": 42, "val": 9, "test": 9}, abs=1
    )
    assert images["copy_group"].tolist() == [*copies.values()] * 2
    assert images["safe"].tolist() == pytest.approx(rows["safe"] / 10)
    summary = read_json(paths.SPLIT_SUMMARY)
    assert summary["copies"] == {"photos": 60, "groups": 30}
    assert summary["split_at_random"] == {"Lund": "most of its photos have no position"}
    assert "Lund is split at random" in capsys.readouterr().out


def test_a_spatial_split_leaves_out_the_copy_nearer_to_training(originals):
    write_manifest(originals, street("Lund"), street("Graz", lat=30))
    copies = {"Lund-20": "Lund-39", "Graz-20": "Lund-38", "Graz-00": "Lund-37", "Lund-22": "Lund-01"}
    copy_photos(originals, copies | {"Lund-15": "Graz-15"})
    start_project(originals)
    prepared_images()
    gate.run()

    assert set(fates()[list(copies)]) == {"copy_of_held_out_photo"}
    assert fates()[[*copies.values(), "Lund-15", "Graz-15"]].tolist() == [
        *["test"] * 3,
        "val",
        "train",
        "train",
    ]
    assert read_json(paths.SPLIT_SUMMARY)["split_at_random"] == {}


@pytest.mark.parametrize("method", ["spatial", "random"])
def test_copies_across_cities_with_and_without_positions(originals, method):
    lund, graz = street("Lund"), unlocated("Graz", 60)
    copies = dict(zip(graz["image_id"][:40], lund["image_id"], strict=True))
    copy_photos(write_manifest(originals, lund, graz).parent, copies)
    start_project(originals, f"photos.split.method={method}")
    sides = prepared_images()["partition"]
    pairs = pd.DataFrame(
        {"copy": sides.reindex(copies.keys()).array, "original": sides.reindex(copies.values()).array}
    )
    both = pairs.dropna()
    assert len(both) == 40 if method == "random" else len(both) > 10
    assert both["copy"].tolist() == both["original"].tolist()
    assert pairs.notna().any(axis=1).all()


@pytest.mark.parametrize("column", ["pano_id", "location_id"])
def test_the_headings_of_one_panorama_stay_together(originals, column):
    rows = unlocated("Lund", 60).assign(**{column: [f"p{n // 2}" for n in range(60)]}, heading=[0, 180] * 30)
    start_project(write_manifest(originals, rows))
    sides = prepared_images()["partition"]
    gate.run()
    assert sides[::2].tolist() == sides[1::2].tolist()

    # A splitter that forgot the places would leave no trace of them in its own output.
    stray = sides.index[sides == "test"][0]
    for path in (paths.IMAGES, paths.MANIFEST):
        table = pd.read_parquet(path).assign(sequence_id=None)
        table.loc[table["image_id"] == stray, "partition"] = "train"
        table.to_parquet(path)
    with pytest.raises(UserError, match=rf"(?s)no_place_across_split.*Broken by 1 of 60.*{stray} in train"):
        gate.run()


def test_a_merged_twin_still_ties_its_sequence(originals):
    rows = street("Lund")
    rows.loc[[25, 38], "sequence_id"] = "drive"
    write_manifest(originals, rows)
    shutil.copyfile(originals / "images/Lund-20.png", originals / "images/Lund-25.png")
    start_project(originals)
    prepared_images()
    assert fates()[["Lund-20", "Lund-38"]].tolist() == ["shares_held_out_sequence", "test"]


@pytest.fixture
def votes(originals):
    """Random pairs, in a street that grows safer eastwards. Lund-39 has a copy, and Lund-38 a twin."""
    rows = street("Lund").drop(columns=["safe", "lively"])
    copy_photos(write_manifest(originals, rows).parent, {"Lund-20": "Lund-39"})
    shutil.copyfile(originals / "images/Lund-38.png", originals / "images/Lund-40.png")
    twin = rows.loc[[20]].assign(image_id="Lund-40", path="images/Lund-40.png")
    pd.concat([rows, twin]).to_csv(originals / "manifest.csv", index=False)
    rng = np.random.default_rng(0)
    left = rng.integers(41, size=900)
    right = (left + rng.integers(1, 41, 900)) % 41
    winner = np.where(left - right + rng.normal(0, 10, 900) > 0, "left", "right")
    ids = np.array([f"Lund-{number:02d}" for number in range(41)])
    return pd.DataFrame({"left": ids[left], "right": ids[right], "winner": winner, "question": "safe"})


def labels_from(votes, originals, *assignments):
    votes.to_csv(originals / "votes.csv", index=False)
    start_project(originals, *assignments)
    return prepared_images().set_index("partition", append=True)["safe"].swaplevel()


def touching(votes, ids):
    return votes[["left", "right"]].isin(list(ids)).any(axis=1)


def flipped(votes, ids):
    opposite = votes["winner"].map({"left": "right", "right": "left"})
    return votes.assign(winner=votes["winner"].mask(touching(votes, ids), opposite))


@pytest.mark.parametrize("method", ["trueskill", "bradley_terry"])
def test_flipping_the_votes_on_held_out_photos_changes_no_label_nearer_to_training(votes, originals, method):
    setting = f"photos.ratings.method={method}"
    before = labels_from(votes, originals, setting)
    assert {"Lund-38", "Lund-39"} < set(before["test"].index)

    after = labels_from(flipped(votes, [*before["test"].index, "Lund-20", "Lund-40"]), originals, setting)
    assert after["train"].equals(before["train"])
    assert after["val"].equals(before["val"])
    assert (after["test"] < before["test"]).all()

    after = labels_from(flipped(votes, before["val"].index), originals, setting)
    assert after["train"].equals(before["train"])
    assert (after["val"] > before["val"]).all()


def test_rating_first_uses_every_vote(votes, originals, capsys):
    labels = labels_from(votes, originals, "photos.split.rate_first=true")["train"]
    rated = pd.read_parquet(paths.RATED_IMAGES).set_index("image_id")["safe"]
    assert labels.tolist() == pytest.approx(rated[labels.index] / 50)
    assert read_json(paths.SPLIT_SUMMARY)["rated_before_split"] == ["safe"]
    assert "votes on held-out photos inform the training labels" in capsys.readouterr().out
    gate.run()
    change_settings("photos.split.rate_first=false")
    with pytest.raises(UserError, match="training_labels_ignore_held_out_votes"):
        gate.run()


def test_held_out_labels_keep_their_distance_from_the_training_labels(votes, originals):
    """A test set of the safest half pulls a rating of all photos away from one of the training photos."""
    shares = (
        "photos.split.test_share=0.5",
        "photos.split.val_share=0.1",
        "photos.ratings.method=bradley_terry",
    )
    together = labels_from(votes, originals, *shares, "photos.split.rate_first=true")
    apart = labels_from(votes, originals, *shares)
    assert apart["train"].mean() - together["train"].mean() > 0.05
    lead = [labels["test"].mean() - labels["train"].mean() for labels in (together, apart)]
    assert lead[1] == pytest.approx(lead[0], abs=0.005)


def test_a_photo_that_met_only_held_out_photos_has_no_training_label(votes, originals):
    lonely = pd.DataFrame({"left": "Lund-15", "right": ["Lund-00", "Lund-37", "Lund-20", "Lund-16"]})
    votes = pd.concat([votes[~touching(votes, ["Lund-15"])], lonely.assign(winner="left", question="safe")])
    labels_from(votes, originals, "photos.caps.test=3")
    assert fates()["Lund-15"] == "too_few_votes"
    gate.run()
