"""score, with a tiny backbone of random weights."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageEnhance, TiffImagePlugin, TiffTags
from use.survey import ONE_WORKER, street, train

from streetshift.errors import UserError
from streetshift.trust.applicability import Applicability
from streetshift.use import score as scoring
from streetshift.use.score import score
from streetshift.use.score_part import PartScorer, SavedModel
from streetshift.vision.embedding import Embedder
from streetshift.vision.photos import is_legible, open_photo


@pytest.fixture
def model(photo_model):
    return photo_model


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
    widths = (found["safe_high"] - found["safe_low"]).groupby(rows["city"]).mean() / 10
    assert trust.query("cities == 'seen'")["width"].tolist() == pytest.approx(widths.tolist(), abs=1e-5)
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
        PartScorer(SavedModel(model, "what the run began with", trust=False), ONE_WORKER, tmp_path)([])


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


SPOILT = {
    "dark": lambda photo: ImageEnhance.Brightness(photo).enhance(0.08),
    "dim": lambda photo: ImageEnhance.Brightness(photo).enhance(0.25),
    "blown_out": lambda photo: photo.point(lambda value: min(255, 6 * value)),
    "flat": lambda photo: ImageEnhance.Contrast(photo).enhance(0.1),
    "grey": lambda photo: Image.new("RGB", photo.size, "grey"),
    "shaded_wall": lambda photo: Image.linear_gradient("L").resize(photo.size).convert("RGB"),
    "one_lamp": lambda photo: photo.crop((-3 * photo.width, 0, photo.width, photo.height)).resize(photo.size),
}


def test_a_dark_blown_out_or_blank_photo_is_flagged_whatever_the_backbone_sees(
    survey, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(Applicability, "applies", lambda _, rows: np.ones(len(rows), bool))
    photo = Image.open(survey[0]["path"][0])
    for name, spoil in (SPOILT | {"fine": lambda photo: photo}).items():
        spoil(photo).save(tmp_path / f"{name}.png")
    found = score(tmp_path, model, ONE_WORKER).scores
    assert len(found) == 8 and found.loc[found["applicable"], "image_id"].tolist() == ["fine.png"]


def test_real_daytime_photos_are_legible(shared_data):
    paths = [*(shared_data / "camvid/photos").iterdir(), *(shared_data / "specs/svi").rglob("*.jp*g")]
    assert len(paths) > 200 and all(is_legible(open_photo(path, 224)) for path in paths)


def test_the_metrics_flag_the_test_photos_that_score_flags(survey, tmp_path):
    rows = survey[0].query("city != 'C'").copy()
    # Dark photos are a third of the validation sample too, so their features are familiar.
    for row in rows[::3].itertuples():
        rows.loc[row.Index, "path"] = str(tmp_path / f"{row.Index}.png")
        SPOILT["dark"](street(row.Index, row.safe)).save(rows["path"][row.Index])
    model = train(tmp_path / "project", (rows, survey[1]), "probe", ["A", "B"])
    test = pd.read_parquet(tmp_path / "project/data/prepared/lifelong/images.parquet")
    test = rows[rows["image_id"].isin(test.query("partition == 'test'")["image_id"])]
    flagged = ~score(test, model, ONE_WORKER).scores["applicable"]
    assert flagged[test.index % 3 == 0].all() and (test.index % 3 == 0).sum() > 0 and not flagged.all()
    trust = pd.read_csv(tmp_path / "project/metrics/lifelong/trust.csv")
    reported = trust.query("dimension == 'safe' and cities == 'seen'")["flagged_share"]
    assert reported.tolist() == pytest.approx(flagged.groupby(test["city"]).mean().tolist(), abs=1e-5)
