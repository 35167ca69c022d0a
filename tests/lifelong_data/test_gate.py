"""Each rule of the gate, against the fault that it exists to catch."""

import re
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import great_expectations as gx
import numpy as np
import pandas as pd
import pytest
from great_expectations.data_context.data_context.context_factory import project_manager
from lifelong_data.support import (
    DEFAULTS,
    change_settings,
    prepared_images,
    read,
    start_project,
    street,
    write_manifest,
    write_photo,
    write_votes,
)
from PIL import Image

from streetshift.errors import UserError
from streetshift.gates.receipt import receipt_path, require_passed
from streetshift.gates.suites import check_facts
from streetshift.lifelong import paths
from streetshift.lifelong.data.facts import gather_facts
from streetshift.lifelong.data.labels import rate
from streetshift.lifelong.data.population import prepare
from streetshift.lifelong.stages import gate
from streetshift.runtime.environment import TEMPLATE
from streetshift.runtime.files import read_json
from streetshift.runtime.hashing import file_sha256

# Rows of the prepared images. UNRATED is a training image with no score for `safe`.
VAL, TRAIN, UNRATED, TEST = 0, 20, 21, 39


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    rows = street("Lund").assign(sequence_id=[f"drive-{number}" for number in range(40)])
    rows.loc[UNRATED, "safe"] = np.nan
    manifest = write_manifest(tmp_path_factory.mktemp("originals"), rows)
    write_votes(manifest.parent, rows)
    root = tmp_path_factory.mktemp("passed")
    with chdir(root):
        start_project(manifest.parent)
        prepared_images()
        gate.run()
    return root


@pytest.fixture
def project(passed):
    shutil.copytree(passed, ".", dirs_exist_ok=True)


@contextmanager
def editing(path):
    table = pd.read_parquet(path)
    yield table
    table.to_parquet(path)


def put(row, column, value, path=paths.IMAGES):
    with editing(path) as table:
        table.loc[row, column] = value


def cell(row, column):
    return pd.read_parquet(paths.IMAGES).at[row, column]


def move(row, partition):
    """Alter the manifest too, as a faulty partitioner would."""
    for path in (paths.IMAGES, paths.MANIFEST):
        put(row, "partition", partition, path)


def copy_a_test_photo_into_training():
    shutil.copyfile(cell(TEST, "path"), cell(TRAIN, "path"))
    put(TRAIN, "sha256", cell(TEST, "sha256"))


def crop_a_test_photo_into_training():
    Image.open(cell(TEST, "path")).resize((200, 200)).crop((30, 5, 195, 170)).save(cell(TRAIN, "path"))


def rate_before_the_split(partition):
    """Give one partition the labels that all the votes lead to."""
    rated = pd.read_parquet(paths.RATED_IMAGES).set_index("image_id")["wealthy"] / 50
    with editing(paths.IMAGES) as images:
        leaked = (images["partition"] == partition) & images["wealthy"].notna()
        images.loc[leaked, "wealthy"] = images["image_id"].map(rated)


def second_name(name, north=0.0):
    """Every other row again, as another city that lies so many degrees to the north."""
    images = pd.read_parquet(paths.IMAGES)
    again = images[::2].assign(city=name, lat=images["lat"] + north, image_id=images["image_id"] + "b")
    pd.concat([images, again], ignore_index=True).to_parquet(paths.IMAGES)


def divide_a_grid_between_two_names():
    with editing(paths.IMAGES) as images:
        north, east = np.divmod(images.index, 7)
        images["lat"], images["lon"] = 10 + north / 100, 20 + east / 100
        images["city"] = np.where(images.index % 2, "Lund", "Lunda")


def repeat_a_row():
    images = pd.read_parquet(paths.IMAGES)
    pd.concat([images, images.loc[[TRAIN]]], ignore_index=True).to_parquet(paths.IMAGES)


# Rule: the fault, and the example that the message must show.
FAULTS = {
    "planned": (lambda: move(TRAIN, "spare"), "Lund, spare"),
    "minimum": (lambda: [move(row, "val") for row in range(6, 28)], "Lund, train"),
    "cap": (lambda: change_settings("photos.caps.test=4"), "Lund, test"),
    "exact": (lambda: change_settings("photos.exact_counts={Lund: {val: 30}}"), "Lund, val"),
    "never_filled": (lambda: put(UNRATED, "safe", 0.0), "Lund-21"),
    "counts_reconcile": (lambda: put(TRAIN, "safe", np.nan), "Lund-20"),
    "target_varies": (lambda: put(slice(None), "lively", 0.5), "lively"),
    "no_repeated_id": (repeat_a_row, "Lund-20"),
    "no_shared_sequence": (lambda: put(TRAIN, "sequence_id", cell(VAL, "sequence_id")), "Lund-20"),
    "no_identical_image": (copy_a_test_photo_into_training, "Lund-20"),
    "buffer_is_empty": (lambda: put(VAL, "lon", cell(TEST, "lon") + 0.0008), "Lund-00"),
    "file_unchanged": (lambda: write_photo(Path(cell(TRAIN, "path")), look="retaken"), "Lund-20"),
    "has_a_score": (lambda: put(UNRATED, ["lively", "wealthy"], np.nan), "Lund-21"),
    "scores_in_range": (lambda: put(TRAIN, "safe", 7.5), "Lund-20"),
    "every_row_has_a_fate": (lambda: put(TRAIN, "reason", "over_cap", paths.MANIFEST), "Lund-20"),
    "matches_manifest": (lambda: put(TRAIN, "partition", "test"), "Lund-20"),
    "votes_name_prepared_images": (lambda: put(0, "left", "stranger", paths.VOTES), "stranger"),
    "votes_are_anonymous": (lambda: put(0, "voter_uniqueid", "ada", paths.VOTES), "voter_uniqueid"),
    "cities_cover_different_ground": (divide_a_grid_between_two_names, "Lunda"),
    "cities_share_no_rows": (lambda: second_name("Lunda"), "Lunda"),
    "one_name_a_city": (lambda: second_name("Lund, Sweden", north=0.02), "Lund, Sweden"),
    "no_copy_across_split": (crop_a_test_photo_into_training, "Lund-20 in train, with Lund-39"),
    "no_place_across_split": (
        lambda: put(TRAIN, "sequence_id", cell(TEST, "sequence_id"), paths.RATED_IMAGES),
        "Lund-20 in train, with Lund-39",
    ),
    "training_labels_ignore_held_out_votes": (lambda: rate_before_the_split("train"), "in train"),
    "validation_labels_ignore_test_votes": (lambda: rate_before_the_split("val"), "in val"),
}
# Filling a label in also changes the count of labels, and the votes on a copy are in the labels.
ALSO_BROKEN = {
    "never_filled": {"counts_reconcile"},
    "no_copy_across_split": {"training_labels_ignore_held_out_votes", "validation_labels_ignore_test_votes"},
}


def failure():
    with pytest.raises(UserError) as raised:
        gate.run()
    return str(raised.value)


def broken_rules(message):
    return set(re.findall(r"^- \w+/(\w+):", message, flags=re.MULTILINE))


def test_sound_data_passes_and_every_rule_has_a_fault_below(project):
    require_passed("lifelong")
    suites = read_json(receipt_path("lifelong"))["suites"]
    assert {rule for suite in suites.values() for rule in suite["rules"]} == set(FAULTS)


@pytest.mark.parametrize("rule", FAULTS)
def test_a_planted_fault_breaks_its_rule_and_no_other_in_its_suite(project, monkeypatch, rule):
    suites = read_json(receipt_path("lifelong"))["suites"]
    (suite,) = (name for name in suites if rule in suites[name]["rules"])
    # Great Expectations is slow, and the test above shows that the stage runs every suite.
    monkeypatch.setattr(gate, "gather_facts", lambda **tables: {suite: gather_facts(**tables)[suite]})
    plant, example = FAULTS[rule]
    plant()
    message = failure()
    assert broken_rules(message) == {rule} | ALSO_BROKEN.get(rule, set())
    assert re.search(rf"Broken by \d+ of \d+.*{example}.*Fix: ", message, flags=re.DOTALL)
    with pytest.raises(UserError, match="has not passed"):
        require_passed("lifelong")


def test_the_plain_functions_take_a_source_through_the_gate_without_a_project(originals):
    rows, theirs = street("Lund"), gx.get_context(mode="ephemeral")
    settings = DEFAULTS.model_copy(update={"bounds": {"safe": (0, 10)}, "indicator": None})
    rated = rate(read(write_manifest(originals, rows)), settings)
    prepared = prepare(rated.images, rated.votes, settings)
    labels = prepared.dataset.images.set_index("image_id")["safe"]
    assert labels[rows["image_id"]].tolist() == pytest.approx((rows["safe"] / 10).tolist())

    tables = prepared.images, prepared.votes, prepared.manifest, rated.images, rated.votes
    photos = gather_facts(*tables, prepared.cities, settings)["photos"]
    assert check_facts("lifelong", {"photos": photos}, TEMPLATE / "expectations")["photos"]["facts"] == 40
    with pytest.raises(UserError, match="photos/has_a_score"):
        check_facts("lifelong", {"photos": photos.assign(scores=0)}, TEMPLATE / "expectations")
    assert not list(Path().iterdir()) and project_manager.get_current_project() is theirs


def test_a_random_split_needs_no_buffer_but_may_not_share_a_location(project):
    change_settings("photos.split.method=random")
    put(VAL, "lon", cell(TEST, "lon") + 0.0008)
    put(TRAIN, "lon", cell(TEST, "lon"))
    message = failure()
    assert broken_rules(message) == {"buffer_is_empty"}
    assert "Broken by 1 of 40" in message
    assert "Lund-20" in message


def test_real_place_pulse_photos_pass_with_no_duplicate_left(shared_data):
    manifest = shared_data / "place-pulse-1/manifest.csv"
    start_project(manifest)
    images = prepared_images()
    gate.run()
    dataset = read_json(paths.DATASET)
    assert sorted(dataset["cities"]) == ["Boston", "Linz", "New York City", "Salzburg"]
    assert (dataset["dimensions"], dataset["synthetic"]) == (["safe", "unique", "upperclass"], False)
    originals = pd.read_csv(manifest, dtype=str).set_index("image_id").loc[images.index, "path"]
    assert len({file_sha256(manifest.parent / path) for path in originals}) == len(images) > 1400
    assert (images["partition"] == "test").groupby(images["city"]).mean().between(0.13, 0.17).all()
