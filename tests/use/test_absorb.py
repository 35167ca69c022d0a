"""absorb, with a tiny backbone of random weights."""

import re
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner
from use.survey import ONE_WORKER, card_of, rated_streets, sides, train

from streetshift.cli import app
from streetshift.errors import UserError
from streetshift.lifelong.ledger import Ledger
from streetshift.lifelong.methods.probe import Statistics
from streetshift.lifelong.model import DeployedLifelong
from streetshift.runtime.hashing import file_sha256, files_under
from streetshift.use.absorb import absorb
from streetshift.use.repeats import TopUp
from streetshift.use.score import score
from streetshift.vision.embedding import Embedder

STORED = Path(__file__).parents[1] / "stored/version-1"


@pytest.fixture
def model(photo_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return photo_model


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return rated_streets(tmp_path_factory.mktemp("fresh"), range(200, 260), "New")


def teach(rows, model, out="out", **options):
    absorbed = absorb(rows, DeployedLifelong.load(Path(model)), options.pop("compute", ONE_WORKER), **options)
    absorbed.model.save(Path(out))
    return absorbed.comparison


def saved_bytes(model, folder):
    model.save(folder)
    return {path.relative_to(folder): path.read_bytes() for path in files_under([folder])}


def photos_learnt(model):
    """By the sums in the ridge itself."""
    learner = DeployedLifelong.load(Path(model)).learner
    counts = [round(Statistics(*city.get()).centred()[2]) for city in learner.by_city]
    return dict(zip(learner.cities, counts, strict=True))


@pytest.mark.parametrize(("method", "precision"), [("hvsp_ll", "bfloat16"), ("analytic", "float32")])
def test_absorbing_city_by_city_equals_running_the_stream(survey, method, precision, tmp_path, monkeypatch):
    rows, compute = survey[0], ONE_WORKER.model_copy(update={"precision": precision})
    streamed = train(tmp_path / "whole", survey, method, list("ABC"), compute)
    first = shutil.copytree(train(tmp_path / "first", survey, method, ["A"], compute), tmp_path / "a")
    shutil.rmtree(tmp_path / "first")
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.chdir(tmp_path)

    rows[rows["city"] == "B"].to_csv("b.csv", index=False)
    ab = absorb("b.csv", DeployedLifelong.load(first), compute).model
    before = saved_bytes(ab, Path("ab"))
    abc = absorb(rows[rows["city"] == "C"], ab, compute)
    assert saved_bytes(ab, Path("ab")) == before
    abc.model.save(Path("abc"))
    table = teach(rows[rows["city"] != "A"], first, "at-once", compute=compute)

    for taught in ("abc", "at-once"):
        assert (
            Path(taught, "weights.safetensors").read_bytes()
            == (streamed / "weights.safetensors").read_bytes()
        )
    assert table["city"].tolist() == ["A", "B", "C"] and table[["before", "after"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(
        *(score(rows[:5], m, compute).scores for m in (streamed, Path("abc"))), atol=1e-4
    )


def test_absorb_writes_nothing_decodes_a_photo_once_and_returns_what_it_logs(
    model, fresh, monkeypatch, capsys
):
    rows, known = fresh.assign(city=["b"] * 10 + ["New"] * 50), DeployedLifelong.load(model)
    # Embedding decodes a photo too, unless the cache has it.
    Embedder(known.learner.recipe.encoding, ONE_WORKER).photos(
        rows.assign(sha256=rows["path"].map(Path).map(file_sha256))
    )
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file, **kw: opened.append(file.name) or open_image(file, **kw))
    capsys.readouterr()
    absorbed = absorb(rows, known, ONE_WORKER)
    assert Counter(opened) == Counter(rows["path"]) and not list(Path().iterdir())
    assert absorbed.model.learner.cities == ["A", "B", "C", "New"] and known.learner.cities == ["A", "B", "C"]
    assert "b is taken to be B" in absorbed.notes
    assert capsys.readouterr().out.splitlines() == list(absorbed.notes)


def test_positions_come_from_a_geodataframe_or_from_written_points(model, fresh):
    points = gpd.GeoSeries.from_xy(10 + fresh.index / 1000, [1] * len(fresh), crs=4326)
    for rows in (gpd.GeoDataFrame(fresh, geometry=points.to_crs(3857)), fresh.assign(place=points.to_wkt())):
        areas = absorb(rows, DeployedLifelong.load(model), ONE_WORKER).model.ledger.areas
        assert areas["partition"].tolist() == ["test", "val"] and areas["west"].between(10, 10.06).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": {"left": "links"}}, "^outcomes.left: .*'left', 'right'"),
        ({"ranges": {"safe": (5, 1)}}, "^ranges.safe: a range is"),
        ({"columns": {"ctiy": "town"}}, "ctiy"),
        ({"scale": (5, 1)}, "lowest and then the highest"),
    ],
)
def test_a_bad_argument_is_named(model, fresh, options, message):
    with pytest.raises(UserError, match=message):
        teach(fresh, model, **options)


def test_removing_a_city_leaves_nothing_of_it(survey, model, tmp_path):
    DeployedLifelong.load(model).without_city("C", ONE_WORKER).save(tmp_path / "without")
    never = train(tmp_path / "never", survey, "analytic", list("AB"))
    for folder in (".", "trust", "ledger"):
        name = f"{folder}/weights.safetensors"
        assert (tmp_path / "without" / name).read_bytes() == (never / name).read_bytes()
    assert not any('"C"' in path.read_text() for path in Path("without").rglob("model.json"))
    card = card_of("without")
    assert not re.search(r"\bC\b", card) and "this model |" not in card and "2 of these 2 scores date" in card


def test_after_absorbing_the_card_has_the_new_citys_scores_and_dates_the_others(model, fresh):
    teach(fresh, model)
    test = fresh[sides("out", fresh) == "test"]
    for kind, scorer in (("test", "out"), ("unseen", model)):
        scores = score(test, scorer, ONE_WORKER).scores[["safe", "lively"]]
        expected = [scores.corrwith(test, method="spearman").mean(), (scores - test[list(scores)]).abs()]
        given = re.search(rf"\| New \| {kind} \| {len(test)} \| (\S+) \| (\S+) \|", card_of("out")).groups()
        assert list(map(float, given)) == pytest.approx([expected[0], expected[1].mean(axis=None)], abs=0.01)
    assert card_of("out").count("an earlier version") == 3 and card_of("out").count("| this model |") == 1


def test_absorb_reads_votes_on_only_some_dimensions_in_the_users_words(model, fresh):
    pairs = fresh.merge(fresh, how="cross").query("image_id_x < image_id_y").sample(frac=1, random_state=0)
    votes = pd.DataFrame({"left": pairs["image_id_x"], "right": pairs["image_id_y"], "dimension": "safe"})
    votes["winner"] = np.where(pairs["safe_x"] > pairs["safe_y"], "links", "rechts")
    Path("new").mkdir()
    fresh[["image_id", "path", "city"]][:50].to_csv("new/manifest.csv", index=False)
    votes.to_csv("new/votes.csv", index=False)
    words = {"links": "left", "rechts": "right"}
    assert teach("new", model, outcomes=words)["city"].tolist() == ["A", "B", "C", "New"]
    assert score(fresh, "out", ONE_WORKER).scores["safe"].corr(fresh["safe"]) > 0.8

    fresh[["image_id", "path", "city"]].to_csv("new/manifest.csv", index=False)
    teach("new", "out", "more", outcomes=words)
    added = (sides("more", fresh[50:]) == "train").sum()
    assert photos_learnt("more")["New"] - photos_learnt("out")["New"] == added > 0


def test_votes_that_compare_a_new_city_with_a_known_one_pass_the_gate(survey, model, fresh):
    rows, known = fresh.reset_index(drop=True), survey[0].head(10)
    # Every third new photo is compared only with the known city's.
    within, across = rows[rows.index % 3 > 0], rows[rows.index % 3 == 0]
    pairs = pd.concat([within.merge(within, how="cross"), across.merge(known, how="cross")])
    pairs = pairs.query("image_id_x > image_id_y").sample(frac=1, random_state=0)
    votes = pd.DataFrame({"left": pairs["image_id_x"], "right": pairs["image_id_y"], "dimension": "safe"})
    Path("new").mkdir()
    pd.concat([known, rows])[["image_id", "path", "city"]].to_csv("new/manifest.csv", index=False)
    votes["winner"] = np.where(pairs["safe_x"] > pairs["safe_y"], "left", "right")
    votes.to_csv("new/votes.csv", index=False)
    teach("new", model, force=True)
    assert sides("out", within).notna().all() and sides("out", across).isna().all()


def test_old_photos_and_more_under_a_new_name_top_up_the_city_as_the_new_ones_alone_do(model, fresh):
    teach(fresh[:40], model, "first")
    teach(fresh.assign(city="Second try", image_id="x" + fresh["image_id"]), "first", "again")
    before, after = sides("first", fresh), sides("again", fresh)
    assert after[:40].equals(before[:40]) and after.notna().all()
    assert photos_learnt("again") == photos_learnt(model) | {"New": (after == "train").sum()}

    teach(fresh[40:].assign(image_id="x" + fresh["image_id"]), "first", "alone")
    assert Path("alone/weights.safetensors").read_bytes() == Path("again/weights.safetensors").read_bytes()


def test_a_topped_up_ridge_equals_one_fitted_on_all_the_rows(survey, model, fresh):
    rows = pd.concat([survey[0], fresh[:20].assign(city="B")], ignore_index=True)
    teach(rows[150:], model)
    learner, rows = DeployedLifelong.load(Path("out")).learner, rows[sides("out", rows) == "train"]
    rows = rows.assign(sha256=rows["path"].map(Path).map(file_sha256))
    photos = Embedder(learner.recipe.encoding, ONE_WORKER).photos(rows)
    labels = torch.tensor(rows[["safe", "lively"]].to_numpy("float32") / 10)
    weights, intercepts = learner.solve(Statistics.of(learner.features(photos), labels))
    expected = (learner.features(photos).double() @ weights + intercepts).float()
    torch.testing.assert_close(learner.predict(photos), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("edit", ["none", "resized"])
def test_photos_that_it_has_met_on_any_side_are_not_learnt_under_another_name(survey, model, fresh, edit):
    met = survey[0].groupby(sides(model, survey[0])).head(4).assign(city="New")
    if edit == "resized":
        for row in met.itertuples():
            Image.open(row.path).resize((108, 72)).save(f"{row.image_id}.jpg", quality=85)
        met["path"] = met["image_id"] + ".jpg"
    with pytest.raises(UserError, match=r"No photo is left to learn .*12 already_met"):
        teach(met, model)
    with pytest.raises(UserError, match=r"seem to be of 'A'.*met 12 of them"):
        teach(pd.concat([met, fresh]), model)
    teach(pd.concat([met, fresh]), model, "mixed", force=True), teach(fresh, model, "clean")
    assert Path("mixed/weights.safetensors").read_bytes() == Path("clean/weights.safetensors").read_bytes()


@pytest.mark.parametrize("method", ["analytic", "hvsp_ll"])
def test_one_photo_tops_up_a_city_however_its_name_is_spelt(survey, fresh, method, tmp_path):
    rows = survey[0].replace({"city": {"A": "São Paulo"}})
    model = train(tmp_path / "project", (rows, survey[1]), method, ["São Paulo", "B"])
    table = teach(fresh[:1].assign(city="sao paulo"), model, tmp_path / "out")
    assert table["city"].tolist() == ["São Paulo", "B"] and sides(tmp_path / "out", fresh)[0] == "train"
    assert not table["error_before"].equals(table["error_after"])


@pytest.mark.parametrize("west", [10, 179.97], ids=["anywhere", "at the antimeridian"])
def test_new_photos_keep_to_the_areas_and_sequences_of_the_first_turn(model, fresh, west):
    def placed(rows, steps, **columns):
        """A step is 111 m to the east."""
        return rows.assign(lat=0.5, lon=(west + np.array(steps) / 1000 + 180) % 360 - 180, **columns)

    first = placed(fresh[:40], range(40), sequence_id=[f"s{n}" for n in range(40)])
    teach(first, model, "first")
    before = sides("first", first)
    assert before[[0, 20, 39]].tolist() == ["val", "train", "test"]
    edge = before.index[before == "test"][0]
    more = placed(
        fresh[40:47], [1.5, 20.5, 38.5, edge - 0.5, 60, 21.5, 22.5], sequence_id=[*"abcde", "s39", "s20"]
    )
    teach(more, "first", "more")
    assert sides("more", more).fillna("out").tolist() == [
        "val",
        "train",
        "test",
        "out",
        "train",
        "out",
        "train",
    ]


def scattered(rows, seed, east=0.0):
    """Over a square of 5.5 km, whose side is 0.05 degrees."""
    lat, lon = np.random.default_rng(seed).uniform(0, 0.05, (2, len(rows)))
    return rows.assign(lat=1 + lat, lon=10 + east + lon)


@pytest.fixture(scope="module")
def located(survey, tmp_path_factory):
    """A model of A and, 1,100 km to the east, B."""
    rows = pd.concat(
        [scattered(survey[0][:100], 0).assign(city="A"), scattered(survey[0][100:], 1, 10).assign(city="B")]
    )
    return train(tmp_path_factory.mktemp("located"), (rows, survey[1]), "analytic", ["A", "B"])


@pytest.mark.parametrize(
    ("city", "east", "message"),
    [
        ("Other", 0, "'Other'.* seem to be of 'A'.*lie among its photos"),
        ("A (east)", 0.05, "seem to be of 'A'.*adjoin it"),
        ("A, Peru", None, "seem to be of 'A'.*no positions tell"),
        ("B", 0, "60 photos of 'B'.*over 50 km"),
        ("A", None, "A is split in space, and 60 .*no position"),
    ],
)
def test_photos_that_may_lie_in_a_known_citys_held_out_areas_need_force(
    located, fresh, tmp_path, city, east, message
):
    rows = (fresh if east is None else scattered(fresh, 2, east)).assign(city=city)
    with pytest.raises(UserError, match=message):
        teach(rows, located, tmp_path / "out")
    teach(rows, located, tmp_path / "out", force=True)
    assert photos_learnt(tmp_path / "out")[city] > photos_learnt(located).get(city, 0)


@pytest.mark.parametrize(("city", "east"), [("A Beach", 0.05), ("A, Peru", 40)])
def test_a_neighbour_and_a_far_namesake_are_new_cities(located, fresh, tmp_path, city, east):
    table = teach(scattered(fresh, 2, east).assign(city=city), located, tmp_path / "out")
    assert table["city"].tolist() == ["A", "B", city]
    assert set(DeployedLifelong.load(tmp_path / "out").ledger.without("A").ground["city"]) == {"B", city}


def test_the_gate_stops_a_top_up_that_was_split_badly(located, fresh, tmp_path, monkeypatch):
    def alternately(self, images, settings):
        return pd.Series(np.resize(["train", "val"], len(images)), images.index)

    monkeypatch.setattr(TopUp, "__call__", alternately)
    with pytest.raises(UserError, match="split_leakage/buffer_is_empty"):
        teach(fresh.assign(city="A", lat=1.02, lon=10.02 + fresh.index / 1e5), located, tmp_path / "out")


def test_a_new_city_that_is_too_small_does_not_stop_a_top_up(model, fresh, capsys):
    with pytest.raises(UserError, match=r"New is too small, with \d train images .*Give more photos"):
        teach(fresh[:6], model)
    teach(pd.concat([fresh[:6], fresh[6:].assign(city="B")]), model)
    assert "New is too small" in capsys.readouterr().out
    before = photos_learnt(model)
    assert photos_learnt("out") == before | {"B": before["B"] + (sides("out", fresh) == "train").sum()}


def test_a_scale_is_for_the_dimensions_that_are_on_it(model, fresh):
    mixed = fresh.assign(safe=1 + 0.4 * fresh["safe"])
    pd.testing.assert_frame_equal(teach(mixed, model, scale=(1, 5)), teach(fresh, model, "same"), atol=1e-3)


def test_a_model_that_got_worse_in_its_earlier_cities_is_written_only_by_force(model, tmp_path):
    rows = rated_streets(tmp_path, range(300, 400), "New")
    # As if one column of a spreadsheet had been sorted.
    mismatched = rows.assign(safe=np.sort(rows["safe"]))
    with pytest.raises(UserError, match=r"worse.*error rose from .* in its earlier cities.*--force"):
        teach(mismatched, model)
    assert not Path("out").exists()
    table = teach(mismatched, model, force=True).set_index("city")
    assert (table["error_after"] > table["error_before"])[:3].all()


def test_only_force_replaces_a_model_and_nothing_replaces_the_one_that_is_taught(model, fresh):
    shutil.copytree(model, "out")
    fresh.to_csv("new.csv", index=False)

    def command(*options):
        arguments = [
            "absorb",
            "new.csv",
            "--out",
            "out",
            "--threads",
            "1",
            "--precision",
            "float32",
            *options,
        ]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    with pytest.raises(UserError, match="already exists"):
        command("--model", str(model))
    with pytest.raises(UserError, match="is an input"):
        command("--model", "out", "--force")
    assert "New: 42 train, 9 val, 9 test" in command("--model", str(model), "--force")
    assert "New" in photos_learnt("out")


@pytest.mark.parametrize(
    ("safe", "message"),
    [
        (lambda safe: 6.0, "gate failed"),
        (lambda safe: (safe / 2 + 0.5).round(), "from 1 to 5, and the model's from 0 to 10.*--scale"),
        (lambda safe: 10 - safe, "safe labels of New run against the model's scores.*-0.9"),
        (lambda safe: safe / 10, "--scale"),
        (lambda safe: 10 * safe, "--scale"),
        (lambda safe: safe.mask(safe.index == 3, 11), "such as 11 for image 203.*--scale"),
        (lambda safe: safe.mask(safe.index == 3, -999), "-999.*--range"),
    ],
    ids=["constant", "1 to 5", "reversed", "shares", "percentages", "one too high", "a code"],
)
def test_labels_that_cannot_be_right_are_refused(model, fresh, safe, message):
    with pytest.raises(UserError, match=message):
        teach(fresh.assign(safe=safe(fresh["safe"])), model)
    assert not Path("out").exists()


def test_a_declared_scale_range_and_columns_give_the_model_of_a_plain_table(model, fresh):
    plain = fresh.assign(safe=fresh["safe"].mask(fresh.index == 3))
    theirs = plain.assign(**(1 + 0.4 * plain[["safe", "lively"]]).fillna(-999))
    theirs = theirs.rename(columns={"path": "Bild", "city": "Ort"})
    options = {"scale": (1, 5), "ranges": {"safe": (1, 5)}, "columns": {"path": "Bild", "city": "Ort"}}
    pd.testing.assert_frame_equal(teach(theirs, model, **options), teach(plain, model, "same"), atol=1e-3)


@pytest.fixture
def first_version(tmp_path, monkeypatch):
    """The rows that the stored models were trained on."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(STORED / "lifelong-project.zip") as archive:
        archive.extractall("project")
    rows = pd.read_parquet("project/data/prepared/lifelong/images.parquet")
    rows = rows.assign(path="project/" + rows["path"], safe=10 * rows["safe"], lively=10 * rows["lively"])
    return rows[["image_id", "city", "path", "partition", "safe", "lively"]]


@pytest.mark.parametrize("method", ["analytic", "hvsp_ll"])
def test_a_model_of_the_first_version_absorbs_and_knows_the_photos_that_it_kept(first_version, fresh, method):
    old, rows = DeployedLifelong.load(STORED / method), first_version
    assert old.facts["photos"]["split"]["rate_first"] is False and old.ledger.photos.equals(Ledger().photos)
    kept = rows[rows["partition"] == "val"][:2].assign(city="New")
    table = teach(pd.concat([kept, fresh]).drop(columns="partition"), STORED / method, force=True)
    assert table["city"].tolist() == [*old.learner.cities, "New"]
    assert sides("out", fresh).notna().all() and sides("out", kept).isna().all()


def test_a_ridge_of_the_first_version_knows_its_training_photos_by_its_sums(first_version, fresh):
    rows = first_version.query("city == 'Synthetic A' and partition != 'test'").drop(columns="partition")
    teach(pd.concat([rows, fresh[:3]]).assign(city="Again"), STORED / "analytic", force=True)
    expected = photos_learnt(STORED / "analytic")
    assert photos_learnt("out") == expected | {"Synthetic A": expected["Synthetic A"] + 3}


def test_without_a_record_old_data_is_refused_if_its_training_photos_cannot_be_told(survey, fresh, tmp_path):
    model = train(tmp_path / "project", survey, "finetune", ["A"])
    shutil.rmtree(model / "ledger")
    with pytest.raises(UserError, match="Give only the new photos"):
        teach(pd.concat([survey[0][:50], fresh]).assign(city="A"), model, tmp_path / "out")
    teach(fresh.assign(city="A"), model, tmp_path / "out")
    assert set(sides(tmp_path / "out", fresh)) == {"train"}
