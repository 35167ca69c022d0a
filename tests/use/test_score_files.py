"""Which files `score` takes, and what it keeps when its result cannot be written."""

import os
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from streetshift.settings.compute import Compute
from streetshift.use.score import score
from streetshift.vision.embedding import Embedder

STORED = Path(__file__).parents[1] / "stored/version-1"
MODEL, PHOTO = STORED / "analytic", STORED / "photos/photo-00.png"
ONE_WORKER = Compute(device="cpu", precision="float32", workers=1)


def test_all_in_a_folder_that_may_be_a_photo_is_scored_or_listed(tmp_path, monkeypatch):
    formats = {"a.JFIF": "JPEG", "b.avif": "AVIF", "c.bmp": "BMP", "d": "PNG", "e.jpg_large": "JPEG"}
    for name, kind in formats.items():
        Image.open(PHOTO).save(tmp_path / name, kind)
    for name in ("f.CR3", "g.heic", "h.zip", "notes.txt", "a.xmp", ".hidden.jpg"):
        (tmp_path / name).write_bytes(b"no picture")
    (tmp_path / "i.jpg").symlink_to("gone.jpg")
    (tmp_path / "j").symlink_to(PHOTO.parent)
    (tmp_path / "locked").mkdir()
    scandir = os.scandir

    def guarded(path):
        if path == tmp_path / "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    result = score(tmp_path, MODEL, ONE_WORKER)
    scores = result.scores.set_index("image_id")["safe"]
    assert list(scores.index) == list(formats)
    assert result.skipped["image_id"].tolist() == ["f.CR3", "g.heic", "h.zip", "i.jpg", "j", "locked"]
    assert "Permission denied" in result.skipped["reason"].iloc[-1]
    assert scores["c.bmp"] == scores["d"] == score(tmp_path / "d", MODEL, ONE_WORKER).scores["safe"][0]


def test_a_manifests_columns_can_be_mapped():
    manifest = pd.DataFrame({"Bild": [str(PHOTO)] * 2, "Breite": [48.1, 48.2], "Länge": [11.5, 11.6]})
    found = score(manifest, MODEL, ONE_WORKER, columns={"path": "Bild", "lat": "Breite", "lon": "Länge"})
    assert found.scores[["image_id", "lat", "lon"]].to_numpy().tolist() == manifest.to_numpy().tolist()


@pytest.mark.parametrize("dropped", [[], ["image_id"]])
def test_a_row_for_each_rater_gives_each_photo_once(dropped):
    paths = [str(PHOTO), str(PHOTO.with_name("photo-01.png"))]
    manifest = pd.DataFrame({"image_id": list("abab"), "path": paths * 2, "rater": list("xxyy")})
    found = score(manifest.drop(columns=dropped), MODEL, ONE_WORKER).scores
    assert found["safe"].tolist() == score(manifest[:2], MODEL, ONE_WORKER).scores["safe"].tolist()


def test_finished_work_is_kept_until_the_result_is_saved(tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path))
    with pytest.raises(OSError, match="No space"):
        score(PHOTO.parent, MODEL, ONE_WORKER, save=fail)
    monkeypatch.delattr(Embedder, "embed")
    saved = []
    result = score(PHOTO.parent, MODEL, ONE_WORKER, save=saved.append)
    assert saved[0] is result and len(result.scores) == 5
    assert not list(tmp_path.rglob("*.safetensors"))
