import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch
from lifelong.toys import BFLOAT16, CPU
from PIL import Image, ImageDraw, ImageOps

from streetshift.errors import UserError
from streetshift.runtime.hashing import file_sha256
from streetshift.vision import embedding, onednn
from streetshift.vision.backbones.load import inference_backbone, load_backbone
from streetshift.vision.backbones.locate import locate
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding
from streetshift.vision.views import View, degrade, frame_of_area, show, to_pixels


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
    library, units = AutoModel.from_pretrained(name), []
    if family == "dinov2":
        library.encoder.layer[-1].mlp.fc2.register_forward_pre_hook(lambda _, given: units.extend(given))
    whole, backbone = library(pixels), load_backbone(name, blocks)
    expected = whole.pooler_output.flatten(1)
    if family == "dinov2":
        expected = torch.cat([expected, whole.last_hidden_state[:, 1:].mean(dim=1)], dim=1)
        torch.testing.assert_close(backbone(pixels)["units"], units[0][:, 1:].mean(dim=1))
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


def test_dinov2s_fingerprint_and_cache_key_are_as_stored_projects_have_them():
    stored = Path(__file__).parents[1] / "stored/version-1/analytic/backbone"
    assert locate(str(stored)).fingerprint.startswith("318499c09d0ba4ee")
    assert Embedder(Encoding(str(stored), 28, 0), CPU).cache.key.startswith("1c85ec3b97195ce6")


def test_a_truncated_shard_is_rebuilt(embedder, drawn):
    tokens = embedder.photos(drawn[:2])[1].features["tokens"].clone()
    [shard] = embedder.cache.folder.glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    assert torch.equal(embedder.photos(drawn[:2])[1].features["tokens"], tokens)


def test_a_changed_photo_is_refused_not_cached(embedder, drawn):
    with pytest.raises(UserError, match="has changed since it was prepared"):
        embedder.photos(drawn[:1].assign(path=drawn["path"][1]))


def test_the_mirrored_units_are_those_of_the_mirror_image(embedder, drawn, workspace):
    photo = Image.open(drawn["path"][0]).resize((70, 56))
    photo.save("a.png")
    ImageOps.mirror(photo).save("b.png")
    images = table(workspace / "a.png", workspace / "b.png")
    a, b = Embedder(Encoding(embedder.encoding.backbone, 62, 0, mirrored=True), CPU).photos(images)
    assert torch.equal(a.features["mirrored_units"], b.features["units"])
    assert not torch.equal(a.features["units"], b.features["units"])


def test_a_wrong_backbone_is_a_one_line_error(workspace):
    with pytest.raises(UserError, match=r"has no config\.json"):
        locate(str(workspace))
    with pytest.raises(UserError, match="is not a folder"):
        locate("./no/such/folder")


def test_real_dinov2_gives_the_librarys_tokens_in_both_precisions(embedder, drawn):
    from transformers import AutoModel

    real = Embedder(Encoding("facebook/dinov2-small", 224, 0), CPU)
    [photo] = real.photos(drawn[1:2])
    pixels = to_pixels(real.frame(Path(drawn["path"][1]), photo.sha256))
    expected = AutoModel.from_pretrained(locate("facebook/dinov2-small").folder)(
        pixels[None]
    ).last_hidden_state[0]
    assert expected.shape == (1 + 11 * 22, 384)
    torch.testing.assert_close(photo.features["tokens"].float(), expected, atol=2e-3, rtol=1e-3)
    [reduced] = Embedder(real.encoding, BFLOAT16).photos(drawn[1:2])
    gap = (reduced.features["tokens"].float() - expected).norm() / expected.norm()
    assert 1e-3 < gap < 0.08


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("with_onednn", [True, False])
def test_the_folded_dinov2_equals_the_librarys(gated, with_onednn, workspace, monkeypatch):
    import transformers as hf

    config = hf.Dinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=42, use_swiglu_ffn=gated
    )
    model = hf.AutoModelForImageClassification.from_config(config).eval()
    # As made, every bias is 0 and every scale 1, which would hide a wrong fold.
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)
    model.save_pretrained(workspace / "model")
    if not with_onednn:
        monkeypatch.setattr(onednn, "serves", lambda device, dtype: False)
    backbone = inference_backbone(str(workspace / "model"), 0, torch.device("cpu"), torch.float32)
    for shape in [(42, 42), (28, 70), (70, 28)]:
        pixels = torch.randn(2, 3, *shape)
        expected = model.dinov2(pixels).last_hidden_state
        torch.testing.assert_close(backbone(pixels)["tokens"], expected, atol=1e-4, rtol=1e-4)


def test_a_truncated_backbone_is_a_one_line_error(backbones, workspace):
    weights = shutil.copytree(backbones / "dinov2", workspace / "cut") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged or unusual"):
        load_backbone(str(weights.parent), 0)


def test_a_gpus_batches_give_each_photo_its_own_features(embedder, drawn, monkeypatch):
    embedder = replace(embedder, encoding=replace(embedder.encoding, mirrored=True))
    alone = embedder.photos(drawn[:11])
    monkeypatch.setitem(embedding._BATCH_SIZES, "cpu", 3)
    batched = embedder.embed((row.sha256, embedder.frame(Path(row.path))) for row in drawn[:11].itertuples())
    for photo in alone:
        torch.testing.assert_close(batched[photo.sha256], dict(photo.features), atol=4e-3, rtol=0)


def test_embedding_stops_at_once_if_the_disk_cannot_hold_it(embedder, drawn, monkeypatch):
    # Enough for a city's file, but not for all three.
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(UserError, match=r"84 photos need 0\.0001\d* GB .* STREETSHIFT_CACHE"):
        embedder.photos(drawn)
    assert not list(embedder.cache.folder.glob("*.safetensors"))
    assert len(embedder.photos(drawn[:28])) == 28


def test_two_runs_at_once_embed_and_store_each_photo_once(embedder, drawn, monkeypatch):
    both_began, embedded, fill, frame = Barrier(2), [], Embedder._fill, Embedder.frame
    # The threads stand for processes, which would not take turns.
    monkeypatch.setattr("streetshift.runtime.jobs.one_thread", nullcontext)
    monkeypatch.setattr(Embedder, "_fill", lambda *a: (both_began.wait(30), fill(*a)))
    monkeypatch.setattr(Embedder, "frame", lambda *a: (embedded.append(a[1]), frame(*a))[1])
    with ThreadPoolExecutor(2) as runs:
        first, second = runs.map(embedder.photos, [drawn[20:36], drawn[20:36][::-1]])
    assert len(embedded) == 16 and len(list(embedder.cache.folder.glob("*.safetensors"))) == 2
    for one, other in zip(first, second[::-1], strict=True):
        assert torch.equal(one.features["tokens"], other.features["tokens"])


def test_no_flipped_byte_of_a_cache_file_is_served(embedder):
    made = {name: {"tokens": torch.randn(rows, 2).half()} for name, rows in [("a", 1), ("b", 3)]}
    embedder.cache.write(made)
    [file] = embedder.cache.folder.glob("*.safetensors")
    whole, noticed = file.read_bytes(), 0
    for place, bit in product(range(len(whole)), (1, 2, 128)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with suppress(UserError):
            for name, features in embedder.cache.read(made).items():
                torch.testing.assert_close(dict(features), made[name], atol=0, rtol=0)
        noticed += not file.exists()
    assert noticed > 2.9 * len(whole)


def test_one_more_run_mends_every_damaged_file(embedder, drawn):
    images = drawn[26:30]
    expected = [{name: x.clone() for name, x in photo.features.items()} for photo in embedder.photos(images)]
    for file in embedder.cache.folder.glob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    with pytest.raises(UserError, match="Damaged files were found"):
        dict(embedder.photos(images)[0].features)
    torch.testing.assert_close([dict(photo.features) for photo in embedder.photos(images)], expected)
