from functools import cache

import pytest
import torch
from lifelong.toys import CITIES, CPU, DIMENSIONS, WIDTH, draw_photos, small_params
from vision import checkpoints

from streetshift.lifelong.data.examples import Turn, labelled
from streetshift.lifelong.methods.base import recipe_for
from streetshift.settings.lifelong import LifelongSettings
from streetshift.vision.embedding import Embedder


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """A folder of three tiny networks with random weights, saved as the real ones are."""
    import transformers as hf

    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    configs = {
        "dinov2": hf.Dinov2Config(
            hidden_size=WIDTH, num_hidden_layers=4, num_attention_heads=2, image_size=56
        ),
        "resnet": hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2]),
        "swin": hf.SwinConfig(embed_dim=16, depths=[2, 2], num_heads=[1, 2], window_size=4, image_size=32),
    }
    for name, config in configs.items():
        model = hf.AutoModel.from_config(config)
        if name == "resnet":
            # Without biases its features would only scale with brightness, which the head normalises away.
            torch.nn.init.normal_(model.embedder.embedder.normalization.bias)
        model.save_pretrained(folder / name)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder, model and image processor of one of the families in `vision.checkpoints`."""

    @cache
    def make(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, *checkpoints.make(family, folder)

    return make


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    return draw_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def workspace(tmp_path, tmp_path_factory, monkeypatch):
    """An empty working directory, a token cache shared by the tests, and one seeded thread."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STREETSHIFT_CACHE", str(tmp_path_factory.getbasetemp() / "token-cache"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield tmp_path
    torch.set_num_threads(threads)


@pytest.fixture
def recipe(backbones, workspace):
    def make(method, changes=None):
        return recipe_for(method, LifelongSettings.from_params(small_params(backbones, changes)))

    return make


@pytest.fixture
def embedded(drawn, workspace):
    """The drawn cities as turns for a recipe, and all their test examples."""

    def make(recipe):
        photos = Embedder(recipe.encoding, CPU).photos(drawn)
        by_hash = {photo.sha256: photo for photo in photos}

        def examples(query):
            return labelled(drawn.query(query), DIMENSIONS, by_hash)

        turns = [
            Turn(
                city, *(examples(f"city == {city!r} and partition == {part!r}") for part in ("train", "val"))
            )
            for city in CITIES
        ]
        return turns, examples("partition == 'test'")

    return make
