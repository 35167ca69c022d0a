"""The methods, stages and saved models on other backbones than DINOv2."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from lifelong.toys import BFLOAT16, CITIES, CPU, DIMENSIONS, small_params, write_project
from safetensors.torch import load_file
from vision.checkpoints import SIDE, make

from streetshift.errors import UserError
from streetshift.evaluation.scores import spearman
from streetshift.lifelong.checkpoint import load_learner, save_learner
from streetshift.lifelong.data.dataset import PhotoDataset
from streetshift.lifelong.stages import embed
from streetshift.lifelong.stages.explain import explain
from streetshift.lifelong.stream import absorb, new_learner, predict
from streetshift.settings.lifelong import Explain
from streetshift.vision.embedding import Embedder

GPU = BFLOAT16.model_copy(update={"device": "cuda"})
HEADS = [(method, blocks) for method in ("finetune", "joint", "ewc", "icarl", "derpp") for blocks in (0, 1)]


def on(folder, method="finetune", blocks=0):
    changes = {"backbone.name": str(folder), "backbone.side": SIDE, "method.ewc.fisher_photos": 2}
    return changes | ({f"method.{method}.trainable_blocks": blocks} if blocks else {})


def assert_learns(recipe, embedded, folder, compute=CPU):
    """Brightness is learnt from two cities, and the saved model scores the same."""
    (turns, test), learner = embedded(recipe), new_learner(recipe, 2, seed=0)
    for turn in turns[:2]:
        absorb(learner, turn, 0, compute)
    scores = predict(learner, test.photos, compute)
    assert spearman(scores[:, 0], test.labels[:, 0]) > 0.6
    save_learner(folder, learner, {})
    np.testing.assert_allclose(predict(load_learner(folder), test.photos, compute), scores, atol=1e-6)


@pytest.mark.parametrize("family", ["siglip", "clip", "vit", "registers", "dinov3"])
def test_a_family_serves_each_kind_of_method(family, tiny, recipe, embedded, workspace):
    for method, blocks in [("hvsp_ll", 0), ("probe", 0), ("analytic", 0), ("derpp", 1)]:
        assert_learns(recipe(method, on(tiny(family)[0], method, blocks)), embedded, workspace / method)


@pytest.mark.parametrize(("method", "blocks"), HEADS)
def test_every_baseline_learns_on_siglip(method, blocks, tiny, recipe, embedded, workspace):
    assert_learns(recipe(method, on(tiny("siglip")[0], method, blocks)), embedded, workspace / "model")


@pytest.mark.parametrize("family", ["siglip", "naflex", "dinov3"])
@pytest.mark.parametrize("compute", [BFLOAT16, GPU], ids=["cpu", "cuda"])
def test_blocks_train_in_bfloat16(compute, family, tiny, recipe, embedded, workspace):
    if compute is GPU and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    assert_learns(recipe("ewc", on(tiny(family)[0], "ewc", 1)), embedded, workspace / "model", compute)


def test_a_plain_head_learns_on_a_resnet_too(backbones, recipe, embedded, workspace):
    changes = on(backbones / "resnet") | {"training.epochs": 6}
    assert_learns(recipe("finetune", changes), embedded, workspace / "model")


@pytest.mark.parametrize("family", ["siglip", "registers"])
def test_an_explanation_has_a_cell_for_each_patch(family, tiny, recipe, embedded, drawn):
    learner = new_learner(recipe("hvsp_ll", on(tiny(family)[0])), 2, seed=0)
    absorb(learner, embedded(learner.recipe)[0][0], 0, CPU)
    dataset = PhotoDataset(drawn, DIMENSIONS, {}, CITIES, synthetic=True)
    made = explain(learner, dataset, Explain(photos=1, top_patches=1, names={}), CPU)
    cells = made.tables["patches.csv"].query("tier == 'macro'")
    # The photo is 4:3, and only SigLIP squashes it.
    assert cells[["row", "column"]].nunique().tolist() == ([4, 4] if family == "siglip" else [3, 4])
    assert len(cells) == cells["row"].nunique() * 4 and set(cells["file"]) <= set(made.figures)


def test_a_model_carries_the_vision_tower_and_its_preprocessing_alone(recipe, embedded, drawn, workspace):
    make("siglip", private := workspace / "private", max_shard_size="40KB")
    learner = new_learner(recipe("probe", on(private)), 2, seed=0)
    absorb(learner, embedded(learner.recipe)[0][0], 0, CPU)

    def scores(learner):
        embedder = Embedder(learner.recipe.encoding, CPU)
        [features] = embedder.embed([("", embedder.frame(workspace / drawn["path"][0]))]).values()
        return learner.scores(features["summary"].flatten()[None])

    expected = scores(learner)
    save_learner(workspace / "model", learner, {})
    shutil.rmtree(private)
    assert torch.equal(scores(load_learner(workspace / "model")), expected)
    carried = load_file(workspace / "model/backbone/model.safetensors")
    assert {name.partition(".")[0] for name in carried} == {"vision_model"}


def test_the_embed_stage_watches_the_preprocessing_too(tiny, backbones, drawn, workspace):
    write_project(drawn[:3], small_params(backbones, on(folder := tiny("clip")[0]) | {"methods": ["probe"]}))
    embed.run()
    links = {path.resolve() for path in (embed.WATCHED / "shared").iterdir() if path.is_symlink()}
    assert links == {folder / x for x in ("config.json", "preprocessor_config.json", "model.safetensors")}
    assert pd.read_json(embed.INDEX)["cities"]["Arlen"]["photos"] == 3


@pytest.mark.parametrize(
    ("method", "config", "message"),
    [
        ("dualprompt", "SiglipConfig", "dualprompt needs attention that takes prefixes.*a siglip model"),
        ("resnet50", "ViTConfig", "resnet50 needs a resnet backbone.*a vit model"),
        ("hvsp_ll", "ResNetConfig", "hvsp_ll needs the patch tokens of a vision transformer"),
        ("probe", "SwinConfig", "probe needs the patch tokens of a vision transformer"),
        ("finetune", "BertConfig", "a bert model, which is not a vision transformer"),
        ("probe", "ConvNextConfig", "a convnext model, which is not a vision transformer"),
        ("probe", "LlavaConfig", "whose vision tower cannot be loaded alone"),
    ],
)
def test_a_misfit_is_refused_from_its_configuration_alone(method, config, message, recipe, workspace):
    getattr(hf, config)().save_pretrained(workspace / "only-config")
    own = f"method.{method}." if method in ("dualprompt", "resnet50") else ""
    with pytest.raises(UserError, match=message):
        recipe(method, {f"{own}backbone.name": str(workspace / "only-config")})


def test_a_model_whose_extra_tokens_come_last_is_refused(tiny, recipe, workspace):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "patch_size": 8}
    hf.YolosConfig(image_size=[SIDE, SIDE], **sizes).save_pretrained(workspace / "yolos")
    shutil.copy(tiny("vit")[0] / "preprocessor_config.json", workspace / "yolos")
    with pytest.raises(UserError, match="its tokens do not end with its patches"):
        recipe("probe", on(workspace / "yolos"))


def test_dualprompt_refuses_a_block_that_the_backbone_lacks(recipe):
    with pytest.raises(UserError, match=r"prompts block 4, but .* has 4 blocks"):
        recipe("dualprompt", {"method.dualprompt.city_blocks": [4]})
