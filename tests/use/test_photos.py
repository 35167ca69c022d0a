"""score and absorb, with a tiny backbone of random weights."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, TiffImagePlugin, TiffTags
from projects import make_project, tiny_backbone

from streetshift.errors import UserError
from streetshift.lifelong.deployed import Deployed
from streetshift.lifelong.embedding import Embedder
from streetshift.settings.compute import Compute
from streetshift.use import score as scoring
from streetshift.use.absorb import absorb
from streetshift.use.score import score

ONE_WORKER = Compute(device="cpu", precision="float32", workers=1)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Three cities of noisy photos that look safer the brighter they are."""
    root, generator = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    # Cities stream by their lowest id, as text.
    ids = [f"{number:03}" for number in range(150)]
    rows = pd.DataFrame(
        {"image_id": ids, "city": np.repeat(list("ABC"), 50), "safe": generator.uniform(1, 9, 150)}
    )
    rows = rows.assign(path=[f"{root}/{n}.png" for n in range(150)], lively=rows["safe"][::-1].to_numpy())
    for row in rows.itertuples():
        Image.fromarray(generator.normal(25 * row.safe, 5, (28, 42, 3)).clip(0, 255).astype("uint8")).save(
            row.path
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREETSHIFT_CACHE", str(root / "cache"))
        yield rows, tiny_backbone(root / "backbone")


def train(root, survey, method, cities, compute=ONE_WORKER):
    rows, backbone = survey
    settings = {
        "compute": compute.model_dump(),
        "photos.source": "manifest.csv",
        "photos.bounds": {"safe": [0, 10], "lively": [0, 10]},
        "photos.indicator": None,
        "lifelong.methods": [method],
        "lifelong.seeds": 1,
        "lifelong.backbone": {"name": str(backbone), "side": 42},
        "lifelong.training.epochs": 2,
        "lifelong.training.buffer.size": 30,
        "lifelong.method.hvsp_ll.anchors": {"macro": 2, "meso": 3, "micro": 4},
        "lifelong.method.analytic.mirror": True,
    }
    with chdir(make_project(root, settings)):
        rows[rows["city"].isin(cities)].to_csv("manifest.csv", index=False)
        for stage, *arguments in (["rate"], ["prepare"], ["gate"], ["fit", method], ["score"], ["select"]):
            import_module(f"streetshift.lifelong.stages.{stage}").run(*arguments)
    return root / "models/lifelong/best"


@pytest.fixture(scope="module")
def model(survey, tmp_path_factory):
    return train(tmp_path_factory.mktemp("project"), survey, "analytic", list("ABC"))


def test_scores_equal_the_pipelines_on_the_labels_scale_with_the_coverage_in_the_metrics(survey, model):
    project = model.parents[2]
    reported = pd.read_parquet(project / "data/predictions/lifelong/fits/analytic.parquet")
    reported = reported.query("stream == 'main' and step == 3 and view == 'plain' and partition == 'test'")
    rows = survey[0].iloc[reported["image_id"].astype(int)].reset_index(drop=True)
    found = score(rows, model, ONE_WORKER).scores
    np.testing.assert_allclose(found["safe"], 10 * reported["score:safe"], atol=1e-4)
    assert found["safe"].corr(rows["safe"]) > 0.8
    trust = pd.read_csv(project / "metrics/lifelong/trust.csv").query("dimension == 'safe'")
    covered = rows["safe"].between(found["safe_low"], found["safe_high"]).groupby(rows["city"]).mean()
    assert trust.query("cities == 'seen'")["coverage"].tolist() == pytest.approx(covered.tolist())
    assert trust.query("cities == 'unseen'")["city"].tolist() == ["C"]
    assert "Perceived safety is not crime" in (model / "MODEL_CARD.md").read_text()


def test_a_folder_of_ordinary_files(survey, model, tmp_path):
    photo = Image.open(survey[0]["path"][0])
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (12.0, 3.0, 0.0), 3: "W", 4: (77.0, 1.0, 30.0)}
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        photo.save(tmp_path / folder / "same.PNG")
    photo.save(tmp_path / "lima.JPEG", exif=exif)
    photo.save(tmp_path / "p.TIF")
    photo.save(tmp_path / "p.WebP", lossless=True)
    photo.resize((84, 28)).save(tmp_path / "wide.png")
    Image.fromarray(
        np.random.default_rng(1).integers(256, size=(28, 42, 3), dtype="uint8") * np.uint8([1, 0, 0])
    ).save(tmp_path / "red.png")
    (tmp_path / "broken.jpg").write_bytes(b"not a photo")
    (tmp_path / "notes.txt").write_text("")

    result = score(tmp_path, model, ONE_WORKER)
    found = result.scores.set_index("image_id")
    assert found.loc[["a/same.PNG", "b/same.PNG", "p.TIF", "p.WebP"], "safe"].nunique() == 1
    assert score(tmp_path / "p.TIF", model, ONE_WORKER).scores["safe"][0] == found.loc["p.TIF", "safe"]
    assert found.loc["lima.JPEG", ["lat", "lon"]].tolist() == pytest.approx([-12.05, -77.025])
    assert found["lat"].count() == 1 and found.index[found["panorama"]].tolist() == ["wide.png"]
    assert found.loc[["p.TIF", "red.png"], "applicable"].tolist() == [True, False]
    assert (
        result.skipped["image_id"].tolist() == ["broken.jpg"]
        and "cannot be decoded" in result.skipped["reason"][0]
    )

    (tmp_path / "list.csv").write_text("Path;Latitude;lng\nlima.JPEG;1,5;2,5\na\\same.PNG;;\ngone.jpg;;\n")
    listed = score(tmp_path / "list.csv", model, ONE_WORKER)
    assert (
        listed.scores["lat"].fillna(0).tolist() == [1.5, 0]
        and "does not exist" in listed.skipped["reason"][0]
    )


def test_a_stopped_run_resumes_and_rescoring_a_changed_photo(survey, model, tmp_path, monkeypatch):
    for path in survey[0]["path"][:6]:
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(scoring, "_PHOTOS_A_PART", 2)
    seen, embed, stop_at = [], Embedder.frame, ["5.png"]

    def watched(embedder, path):
        if path.name in stop_at:
            raise KeyboardInterrupt
        seen.append(path.name)
        return embed(embedder, path)

    monkeypatch.setattr(Embedder, "frame", watched)
    with pytest.raises(KeyboardInterrupt):
        score(tmp_path, model, ONE_WORKER)
    shutil.copy(survey[0]["path"][99], tmp_path / "0.png")
    seen.clear(), stop_at.clear()
    resumed = score(tmp_path, model, ONE_WORKER).scores
    assert seen == ["0.png", "1.png", "4.png", "5.png"]
    assert resumed.equals(score(tmp_path, model, ONE_WORKER).scores)


def test_a_photo_replaced_by_one_of_the_same_size_and_date_or_a_damaged_part_is_scored_again(
    survey, model, tmp_path, monkeypatch
):
    def save(name, row):
        Image.open(survey[0]["path"][row]).save(tmp_path / name)
        os.utime(tmp_path / name, (0, 0))

    save("a.tif", 0), save("b.tif", 1)
    monkeypatch.setattr(scoring, "_PHOTOS_A_PART", 1)
    with monkeypatch.context() as stopped_at_the_end:
        stopped_at_the_end.setattr(scoring, "shutil", Mock())
        before = score(tmp_path, model, ONE_WORKER).scores["safe"]
        parts = list(scoring.shutil.rmtree.call_args.args[0].rglob("weights.safetensors"))
        save("a.tif", 1)
        assert (
            score(tmp_path, model, ONE_WORKER).scores["safe"].tolist() == [before[1]] * 2 != before.tolist()
        )
    for part in parts:
        part.write_bytes(part.read_bytes()[:-40] + bytes(40))
    assert len(parts) == 2 and score(tmp_path, model, ONE_WORKER).scores["safe"].tolist() == [before[1]] * 2


def test_two_runs_at_once_and_any_row_order_give_the_same_scores(survey, model):
    rows = survey[0][:40]
    with ThreadPoolExecutor(2) as runs:
        first, second = runs.map(lambda rows: score(rows, model, ONE_WORKER).scores, [rows, rows[::-1]])
    assert first.equals(second[::-1])


def test_a_model_that_is_replaced_during_a_run_is_not_mixed_in(model, tmp_path):
    with pytest.raises(UserError, match="changed while photos were being scored"):
        scoring.PartScorer(model, "what the run began with", ONE_WORKER, tmp_path)([])


def test_a_name_that_is_not_text_or_a_malformed_tag_stops_no_run(survey, model, tmp_path):
    photo, tags = Image.open(survey[0]["path"][0]), TiffImagePlugin.ImageFileDirectory_v2()
    tags.tagtype[TiffImagePlugin.XMP], tags[TiffImagePlugin.XMP] = TiffTags.ASCII, "text, not bytes"
    photo.save(tmp_path / "tagged.tif", tiffinfo=tags)
    photo.save(tmp_path / os.fsdecode(b"caf\xe9.png"))
    photo.save(tmp_path / "fine.png")
    result = score(tmp_path, model, ONE_WORKER)
    assert result.scores["image_id"][0] == "fine.png" and len(result.scores) + len(result.skipped) == 3
    assert result.skipped.iloc[0].tolist() == ["caf\\xe9.png", "Its path is not in UTF-8. Rename it."]


def test_a_worker_needs_no_gdal_and_the_command_itself_no_pytorch():
    script = (
        "import sys, streetshift.use.score_part; assert 'geopandas' not in sys.modules;"
        "import streetshift.use.score; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_folder_of_bad_files_is_an_error(model, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"not a photo")
    with pytest.raises(UserError, match=r"No photo could be scored.*cannot be decoded"):
        score(tmp_path, model, ONE_WORKER)


@pytest.mark.parametrize(("method", "precision"), [("hvsp_ll", "bfloat16"), ("analytic", "float32")])
def test_absorbing_city_by_city_equals_running_the_stream(survey, method, precision, tmp_path, monkeypatch):
    rows, compute = survey[0], ONE_WORKER.model_copy(update={"precision": precision})
    streamed = train(tmp_path / "whole", survey, method, list("ABC"), compute)
    first = shutil.copytree(train(tmp_path / "first", survey, method, ["A"], compute), tmp_path / "a")
    shutil.rmtree(tmp_path / "first")
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.chdir(tmp_path)

    rows[rows["city"] == "B"].to_csv("b.csv", index=False)
    absorb(Path("b.csv"), first, Path("ab"), compute)
    table = absorb(rows[rows["city"] == "C"], Path("ab"), Path("abc"), compute)
    absorb(rows[rows["city"] != "A"], first, Path("at-once"), compute)

    for taught in ("abc", "at-once"):
        assert (
            Path(taught, "weights.safetensors").read_bytes()
            == (streamed / "weights.safetensors").read_bytes()
        )
    assert table["city"].tolist() == ["A", "B", "C"] and table[["before", "after"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(
        *(score(rows[:5], m, compute).scores for m in (streamed, Path("abc"))), atol=1e-4
    )


def test_removing_a_city_leaves_nothing_of_it(survey, model, tmp_path):
    Deployed.load(model).without_city("C", ONE_WORKER).save(tmp_path / "without")
    never = train(tmp_path / "never", survey, "analytic", list("AB"))
    for name in ("weights.safetensors", "trust/weights.safetensors", "MODEL_CARD.md"):
        assert (tmp_path / "without" / name).read_bytes() == (never / name).read_bytes()


def test_absorb_reads_votes_on_only_some_dimensions(survey, model, tmp_path):
    rows = survey[0][:50].assign(city="New")
    pairs = rows.merge(rows, how="cross").query("image_id_x < image_id_y")
    votes = [
        pd.DataFrame({"left": pairs["image_id_x"], "right": pairs["image_id_y"], "dimension": name}).assign(
            winner=np.where(pairs[f"{name}_x"] > pairs[f"{name}_y"], "left", "right")
        )
        for name in ["safe"]
    ]
    (tmp_path / "new").mkdir()
    rows[["image_id", "path", "city"]].to_csv(tmp_path / "new/manifest.csv", index=False)
    pd.concat(votes).to_csv(tmp_path / "new/votes.csv", index=False)
    table = absorb(tmp_path / "new", model, tmp_path / "taught", ONE_WORKER)
    assert table["city"].tolist() == ["A", "B", "C", "New"]
    assert score(rows, tmp_path / "taught", ONE_WORKER).scores["safe"].corr(rows["safe"]) > 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [({"city": "A"}, "already learnt A"), ({"safe": 5.0}, "gate failed"), ({"safe": 50.0}, "bounds")],
)
def test_absorb_refuses_and_writes_nothing(survey, model, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        absorb(survey[0][:50].assign(**{"city": "New"} | change), model, tmp_path / "out", ONE_WORKER)
    assert not (tmp_path / "out").exists()


def test_scores_on_another_scale_must_be_declared(survey, model, tmp_path):
    rows = survey[0][:50].assign(city="New")
    tenths = rows.assign(safe=rows["safe"] / 10, lively=rows["lively"] / 10)
    with pytest.raises(UserError, match="--scale"):
        absorb(tenths, model, tmp_path / "out", ONE_WORKER)
    # The middle of these is above the lowest score that the model has kept, but hardly.
    lowest = 10 * Deployed.load(model).sample.labels.min(dim=0).values.numpy()
    squeezed = rows.assign(
        **(rows[["safe", "lively"]] - rows[["safe", "lively"]].median()) / 5 + lowest + 0.001
    )
    with pytest.raises(UserError, match="--scale"):
        absorb(squeezed, model, tmp_path / "out", ONE_WORKER)
    declared = absorb(tenths, model, tmp_path / "out", ONE_WORKER, scale=(0, 1))
    pd.testing.assert_frame_equal(declared, absorb(rows, model, tmp_path / "same", ONE_WORKER), atol=1e-3)
