"""The adapter for any vision transformer, against transformers' own image processors and models."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers as hf
from lifelong.toys import BFLOAT16, CPU
from PIL import Image
from safetensors.torch import load_file, save_file
from vision.checkpoints import FAMILIES, PATCH, SIDE, WIDTH, edit, make

from streetshift.errors import UserError
from streetshift.vision.backbones.base import patch_tokens
from streetshift.vision.backbones.load import load_backbone, trainable_tail
from streetshift.vision.backbones.locate import locate
from streetshift.vision.embedding import Embedder
from streetshift.vision.tokens import Encoding, Photo, describe
from streetshift.vision.views import to_pixels

pytestmark = pytest.mark.usefixtures("workspace")
every_family = pytest.mark.parametrize("family", FAMILIES)
SQUASHED = ("siglip", "siglip_tower", "vit", "beit", "mae", "ijepa", "dinov3")


def noise(path, width, height):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)).save(path)
    return path


def features_of(path, folder, compute=CPU, side=SIDE, blocks=0):
    embedder = Embedder(Encoding(str(folder), side, blocks), compute)
    return {name: x.float() for name, x in embedder.embed([("", embedder.frame(path))])[""].items()}


def by_the_library(family, model, inputs):
    """The photo's own token, its patches, and the last hidden units of each patch."""
    tower, leading = getattr(model, "vision_model", getattr(model, "vit", model)), FAMILIES[family].leading
    if family == "mae":
        tower.config.mask_ratio = 0.0
    *_, mlp = (part for name, part in tower.named_modules() if name.endswith(".mlp") and "head" not in name)
    units = []
    with (mlp.down_proj if family == "dinov3" else mlp.fc2).register_forward_pre_hook(
        lambda _, given: units.extend(given)
    ):
        outputs = tower(**inputs)
    states = outputs.last_hidden_state[0]
    patches = states[leading:][outputs.ids_restore[0]] if family == "mae" else states[leading:]
    own = patches.mean(dim=0) if family == "ijepa" else states[0]
    if family.startswith(("siglip", "naflex", "clip")):
        own = outputs.pooler_output[0]
    return own, patches, units[0][0, leading:]


def assert_cached(found, own, patches, units):
    expected = {
        "tokens": torch.cat([own[None], patches]),
        "summary": torch.stack([own, patches.mean(dim=0)]),
        "units": units.mean(dim=0),
    }
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


@every_family
def test_a_photo_gets_the_librarys_features(family, tiny, workspace):
    folder, model, processor = tiny(family)
    # A processor that crops leaves a square whole. The JPEG is large enough to be decoded at a smaller scale.
    path = noise(*((workspace / "a.jpg", 400, 250) if family in SQUASHED else (workspace / "a.png", 50, 50)))
    inputs = processor(Image.open(path), return_tensors="pt")
    found = features_of(path, folder)
    assert_cached(found, *by_the_library(family, model, inputs))
    if family != "naflex":
        frame = Embedder(Encoding(str(folder), SIDE, 0), CPU).frame(path)
        assert torch.equal(to_pixels(frame, locate(str(folder)).preprocessing), inputs["pixel_values"][0])
    reduced = features_of(path, folder, BFLOAT16)
    assert all(0 < (reduced[name] - x).norm() / x.norm() < 0.03 for name, x in found.items())
    assert describe([Photo("", "", found)], str(folder)).shape == (1, 2 * WIDTH)


@pytest.mark.parametrize(
    ("family", "side", "frame", "options"),
    [
        ("siglip", 48, (48, 48), {"interpolate_pos_encoding": True}),
        # As in the checkpoints with patches of 14 and photos of 384, the last pixels are in no patch.
        ("siglip", 36, (36, 36), {}),
        ("clip", 32, (64, 16), {"interpolate_pos_encoding": True}),
        ("registers", 32, (64, 16), {}),
        ("naflex", 32, (64, 16), {}),
    ],
)
def test_a_panorama_is_squashed_or_keeps_its_shape(family, side, frame, options, tiny, workspace):
    (folder, model, processor), path = tiny(family), noise(workspace / "a.png", 192, 48)
    resized = {"size": {"width": frame[0], "height": frame[1]}, "do_center_crop": False}
    inputs = processor(Image.open(path), return_tensors="pt", **({} if family == "naflex" else resized))
    own, patches, units = by_the_library(family, model, {**inputs, **options})
    assert len(patches) == (frame[0] // PATCH) * (frame[1] // PATCH)
    assert_cached(features_of(path, folder, side=side), own, patches, units)


@every_family
@pytest.mark.parametrize("blocks", [0, 1, 99])
def test_the_tail_finishes_what_the_frozen_part_began(family, blocks, tiny):
    name = str(tiny(family)[0])
    tail = trainable_tail(name, blocks).train()
    # As many patches in either, so only the grid tells them apart.
    for shape in [(16, 48), (48, 16)] if family not in SQUASHED else [(SIDE, SIDE)]:
        pixels = torch.randn(2, 3, *shape)
        found = tail(load_backbone(name, blocks)(pixels)["tokens"])
        torch.testing.assert_close(found, load_backbone(name, 0)(pixels)["summary"].flatten(1))
    assert found.shape[1] == tail.width
    if blocks:
        assert len(tail.blocks) == min(blocks, 3) and not any("embeddings" in x for x in tail.state_dict())
        # This raises for a parameter that has no part in the output, as it would in EWC.
        torch.autograd.grad(found.sum(), list(tail.parameters()))


@pytest.mark.parametrize("family", ["registers", "dinov3"])
def test_a_planted_register_reaches_no_patch(family, workspace):
    model, _ = make(family, workspace / "planted")
    model.embeddings.register_tokens[..., 7] = 1e6
    model.save_pretrained(workspace / "planted")
    path = noise(workspace / "a.png", SIDE, SIDE)
    # After the last norm, such a token is this one channel and nothing else.
    assert (model(torch.randn(1, 3, SIDE, SIDE)).last_hidden_state[0, :, 7] > 5).sum() == 4
    found = features_of(path, workspace / "planted")
    assert len(patch_tokens(found["tokens"])) == 16 and found["tokens"][:, 7].max() < 4
    # Between the blocks it is beyond 16-bit floats, and still has to be cached.
    state = features_of(path, workspace / "planted", blocks=1)["tokens"]
    finished = trainable_tail(str(workspace / "planted"), 1)(state[None])
    torch.testing.assert_close(finished[0], found["summary"].flatten(), atol=0.01, rtol=0)


def test_the_fingerprint_is_of_what_decides_the_features(tiny, workspace):
    def after(change):
        folder = shutil.copytree(tiny("siglip")[0], workspace / str(len(list(workspace.iterdir()))))
        change(folder)
        return locate(str(folder)).fingerprint

    def retrain(tower):
        def change(folder):
            weights = load_file(path := folder / "model.safetensors")
            save_file({name: x + name.startswith(tower) for name, x in weights.items()}, path)

        return change

    def nest(folder):
        settings = json.loads((path := folder / "preprocessor_config.json").read_text())
        path.rename(folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))

    def processing(**changes):
        return lambda folder: edit(folder / "preprocessor_config.json", **changes)

    def one_head(folder):
        tower = json.loads((folder / "config.json").read_text())["vision_config"]
        edit(folder / "config.json", vision_config=tower | {"num_attention_heads": 1})

    same = [retrain("text"), nest, processing(processor_class="Other")]
    other = [retrain("vision"), one_head, processing(image_std=0.3), processing(resample=0)]
    assert set(map(after, same)) == {original := locate(str(tiny("siglip")[0])).fingerprint}
    assert len({original, *map(after, other)}) == 1 + len(other)


@pytest.mark.parametrize("family", ["clip", "vit"])
def test_shards_are_the_same_backbone(family, tiny, workspace):
    make(family, workspace / "shards", max_shard_size="40KB")
    sharded, whole = locate(str(workspace / "shards")), locate(str(tiny(family)[0]))
    assert len(sharded.download()) > 4 and sharded.fingerprint == whole.fingerprint
    path = noise(workspace / "a.png", 40, 40)
    torch.testing.assert_close(features_of(path, sharded.folder), features_of(path, whole.folder))


def test_a_folder_that_gets_other_weights_is_another_backbone_at_once(tiny, workspace):
    photo, folder = noise(workspace / "photo.png", 64, 48), workspace / "changing"
    for family in ("vit", "clip"):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(tiny(family)[0], folder)
        found = features_of(photo, folder)["summary"]
        assert locate(str(folder)).fingerprint == locate(str(tiny(family)[0])).fingerprint
        assert torch.equal(found, features_of(photo, tiny(family)[0])["summary"])


def lose_a_weight(folder):
    weights = load_file(path := folder / "model.safetensors")
    save_file({name: x for name, x in weights.items() if "cls_token" not in name}, path)


def point_outside(folder):
    (folder / "model.safetensors").rename(folder.parent / "outside.safetensors")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../outside.safetensors"}}')


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "Pickled weights"),
        (lambda x: (x / "preprocessor_config.json").unlink(), "has no preprocessor_config.json"),
        (lambda x: edit(x / "preprocessor_config.json", image_mean=None), "unusual.*image_mean"),
        (lambda x: (x / "config.json").write_text("{"), "damaged or unusual"),
        (lambda x: edit(x / "config.json", hidden_size="wide"), "damaged or unusual"),
        (lambda x: edit(x / "config.json", intermediate_size=8), "no weights that fit.*fc1"),
        (lambda x: edit(x / "config.json", model_type="own", auto_map={"AutoModel": "a.B"}), "is never run"),
        (lose_a_weight, "no weights that fit embeddings.cls_token"),
        (point_outside, "must name files beside it"),
    ],
)
def test_a_faulty_checkpoint_is_refused_by_its_cause(damage, message, tiny, workspace):
    damage(folder := shutil.copytree(tiny("vit")[0], workspace / "faulty"))
    with pytest.raises(UserError, match=message):
        features_of(noise(workspace / "a.png", 40, 40), folder)


def test_loading_is_silent_and_leaves_global_state_alone(tiny, backbones, workspace, capfd):
    def state():
        logging = hf.logging
        return logging.get_verbosity(), logging.is_progress_bar_enabled(), torch.get_rng_state().tolist()

    folders = [shutil.copytree(x, workspace / x.name) for x in (tiny("clip")[0], *backbones.iterdir())]
    capfd.readouterr()
    before = state()
    for folder in folders:
        load_backbone(str(folder), 1)
    assert state() == before and capfd.readouterr() == ("", "")
    assert hf.logging.set_tqdm_hook(None) is None


def test_threads_that_share_a_backbone_get_their_own_features(tiny):
    backbone, batches = load_backbone(str(tiny("vit")[0]), 1), torch.randn(40, 1, 3, SIDE, SIDE)
    with ThreadPoolExecutor(4) as threads:
        torch.testing.assert_close(list(threads.map(backbone, batches)), list(map(backbone, batches)))
