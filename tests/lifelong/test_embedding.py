import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lifelong.toys import CPU
from PIL import Image, ImageDraw, ImageOps

from streetshift.errors import UserError
from streetshift.lifelong.backbones.load import load_backbone
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.embedding import Embedder
from streetshift.lifelong.tokens import Encoding
from streetshift.lifelong.views import View, degrade, frame_of_area, show, to_pixels
from streetshift.runtime.hashing import file_sha256


def table(*paths):
    return pd.DataFrame({"path": paths, "sha256": map(file_sha256, paths), "city": "A"})


@pytest.fixture
def embedder(backbones, workspace, monkeypatch):
    monkeypatch.setenv("STREETSHIFT_CACHE", str(workspace / "cache"))
    return Embedder(Encoding(str(backbones / "dinov2"), 56, 0), CPU)


@pytest.mark.parametrize("family", ["dinov2", "resnet", "swin"])
@pytest.mark.parametrize("blocks", [0, 1, 3, 99])
def test_the_two_parts_of_a_cut_backbone_equal_the_librarys_whole(family, blocks, backbones):
    from transformers import AutoModel

    name = str(backbones / family)
    width, height = locate(name).frame((400, 230), 32)
    pixels = torch.randn(2, 3, height, width)
    whole = AutoModel.from_pretrained(name)(pixels)
    expected = whole.pooler_output.flatten(1)
    if family == "dinov2":
        expected = torch.cat([expected, whole.last_hidden_state[:, 1:].mean(dim=1)], dim=1)
    backbone = load_backbone(name, blocks)
    torch.testing.assert_close(backbone.tail()(backbone(pixels)["tokens"]), expected)


@pytest.mark.parametrize("size", [(2048, 1024), (1664, 416), (400, 300), (300, 400), (500, 500)])
def test_a_photo_keeps_its_shape_its_edges_and_the_token_budget(size):
    photo, radius = Image.new("RGB", size), min(size) // 4
    pen = ImageDraw.Draw(photo)
    pen.circle((size[0] // 2, size[1] // 2), radius, fill="red")
    pen.rectangle((0, 0, size[0] // 20, size[1]), fill="blue")
    shown = np.asarray(show(photo, frame_of_area(size, 224, 14), View.PLAIN, seed=0))
    rows, columns = np.nonzero(shown[..., 0] > 128)
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), abs=2)
    assert shown[0, 0, 2] == 255
    assert shown.shape[0] * shown.shape[1] / 14**2 == pytest.approx(256, rel=0.1)


def test_degrading_blurs_along_the_street_and_shifts_the_exposure():
    stripes = np.full((200, 200, 3), 60, dtype=np.uint8)
    stripes[:, ::2] += 40
    stripes[100:] += 40
    degraded = np.asarray(degrade(Image.fromarray(stripes), np.random.default_rng(0))).astype(float)[..., 0]
    assert degraded[50, 20:-20].std() < 4
    assert degraded[100, 100] - degraded[99, 100] > 20
    assert abs(np.log(degraded.mean() / stripes.mean())) > 0.12


def test_a_photo_is_embedded_once_whatever_its_name(embedder, drawn, workspace):
    [first] = embedder.photos(drawn[:1])
    [again] = embedder.photos(drawn[:1].assign(path="gone.png", city="Elsewhere"))
    assert torch.equal(first.features["tokens"], again.features["tokens"])
    embedder.photos(drawn[:3])
    assert len(list(embedder.cache.folder.glob("*.safetensors"))) == 2


def test_the_cache_is_keyed_by_the_weights_not_their_name(embedder, backbones, workspace):
    same, other = (shutil.copytree(backbones / "dinov2", workspace / name) for name in ("same", "other"))
    weights = bytearray((other / "model.safetensors").read_bytes())
    weights[-3] ^= 1
    (other / "model.safetensors").write_bytes(weights)
    keys = [Embedder(Encoding(str(folder), 56, 0), CPU).cache.key for folder in (same, other)]
    assert keys[0] == embedder.cache.key != keys[1]


def test_a_truncated_shard_is_rebuilt(embedder, drawn):
    tokens = embedder.photos(drawn[:2])[1].features["tokens"].clone()
    [shard] = embedder.cache.folder.glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert torch.equal(embedder.photos(drawn[:2])[1].features["tokens"], tokens)


def test_a_changed_photo_is_refused_not_cached(embedder, drawn):
    with pytest.raises(UserError, match="has changed since it was prepared"):
        embedder.photos(drawn[:1].assign(path=drawn["path"][1]))


def test_the_mirrored_summary_is_that_of_the_mirror_image(embedder, drawn, workspace):
    photo = Image.open(drawn["path"][0]).resize((70, 56))
    photo.save("a.png")
    ImageOps.mirror(photo).save("b.png")
    images = table(workspace / "a.png", workspace / "b.png")
    a, b = Embedder(Encoding(embedder.encoding.backbone, 62, 0, mirrored=True), CPU).photos(images)
    assert torch.equal(a.features["mirrored_summary"], b.features["summary"])
    assert not torch.equal(a.features["summary"], b.features["summary"])


def test_a_wrong_backbone_is_a_one_line_error(recipe, backbones, workspace):
    with pytest.raises(UserError, match=r"has no config\.json"):
        locate(str(workspace))
    with pytest.raises(UserError, match="is not a folder"):
        locate("./no/such/folder")
    with pytest.raises(UserError, match="hvsp_ll needs a dinov2 backbone"):
        recipe("hvsp_ll", {"backbone.name": str(backbones / "resnet")})


def test_real_dinov2_gives_the_librarys_tokens(embedder, drawn):
    from transformers import AutoModel

    real = Embedder(Encoding("facebook/dinov2-small", 224, 0), CPU)
    [photo] = real.photos(drawn[1:2])
    pixels = to_pixels(real.frame(Path(drawn["path"][1]), photo.sha256))
    expected = AutoModel.from_pretrained(locate("facebook/dinov2-small").folder)(
        pixels[None]
    ).last_hidden_state[0]
    assert expected.shape == (1 + 11 * 22, 384)
    torch.testing.assert_close(photo.features["tokens"].float(), expected, atol=2e-3, rtol=1e-3)
