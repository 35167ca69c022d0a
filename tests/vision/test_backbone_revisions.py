"""A saved model keeps to the backbone that it was trained on, whatever happens on the Hub."""

import shutil
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import constants
from lifelong.toys import small_params, write_project
from safetensors.numpy import load_file, save_file
from vision.checkpoints import edit, make

from streetshift.errors import UserError
from streetshift.lifelong.checkpoint import load_learner, save_learner
from streetshift.lifelong.stages import embed
from streetshift.settings.compute import Compute
from streetshift.use.score import score
from streetshift.vision.backbones.locate import _located, locate

STORED = Path(__file__).parents[1] / "stored/version-1"
# The stored probe was trained on the first commit of this.
NAME, OLD_MODEL = "tiny/version-1", STORED / "probe"
FIRST, SECOND = "1" * 40, "2" * 40


def add_newline(folder):
    (folder / "config.json").write_text((folder / "config.json").read_text() + "\n")


def configure(folder, **changes):
    edit(folder / "config.json", **changes)


def retrain(folder):
    weights = load_file(path := folder / "model.safetensors")
    save_file({name: 2 * values for name, values in weights.items()}, path)


class Hub:
    # The Hub does, and a mirror may not.
    names_errors = False

    def __init__(self, server, cache):
        self.revisions, self.cache, self.main = server.root / NAME / "resolve", cache, None

    def commit(self, revision, change=None):
        folder = shutil.copytree(STORED / "analytic/backbone", self.revisions / revision)
        if change:
            change(folder)
        shutil.copytree(folder, self.revisions / "main", dirs_exist_ok=True)
        self.main = revision

    def forget_downloads(self):
        shutil.rmtree(self.cache, ignore_errors=True)
        _located.cache_clear()


@pytest.fixture
def hub(file_server, workspace, monkeypatch):
    hub, end_headers = Hub(file_server, workspace / "hub"), BaseHTTPRequestHandler.end_headers

    def name_the_commit(handler):
        revision = handler.path.split("/")[-2]
        handler.send_header("X-Repo-Commit", hub.main if revision == "main" else revision)
        if hub.names_errors and not (file_server.root / handler.path.lstrip("/")).is_file():
            handler.send_header("X-Error-Code", "EntryNotFound")
        end_headers(handler)

    monkeypatch.setattr(BaseHTTPRequestHandler, "end_headers", name_the_commit)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, file_server.url)
    ours = {"HUGGINGFACE_CO_URL_TEMPLATE": template, "ENDPOINT": file_server.url, "HF_HUB_OFFLINE": False}
    for name, value in (ours | {"HF_HUB_CACHE": str(hub.cache)}).items():
        monkeypatch.setattr(constants, name, value)
    hub.commit(FIRST)
    _located.cache_clear()
    yield hub
    _located.cache_clear()


@pytest.fixture
def model(hub, workspace):
    save_learner(workspace / "model", load_learner(OLD_MODEL), {})
    hub.forget_downloads()
    return workspace / "model"


def revision_used_by(model):
    return locate(load_learner(model).recipe.backbone.name).revision


def test_a_model_downloads_its_own_revision_once(hub, model, file_server):
    hub.commit(SECOND, retrain)
    assert locate(NAME).revision == SECOND and revision_used_by(model) == FIRST
    file_server.sent.clear(), _located.cache_clear()
    shutil.rmtree(hub.revisions)
    assert revision_used_by(model) == FIRST and not file_server.sent


def test_a_model_whose_revision_is_gone_takes_the_same_network_from_main_and_no_other(hub, model):
    shutil.rmtree(hub.revisions)
    hub.commit(SECOND, lambda folder: configure(folder, transformers_version="9", id2label={"0": "cat"}))
    assert revision_used_by(model) == SECOND
    for number, change in enumerate([retrain, lambda folder: configure(folder, num_attention_heads=1)], 3):
        hub.commit(str(number) * 40, change), hub.forget_downloads()
        with pytest.raises(UserError, match=f"other weights.*hf download {NAME} .* --revision {FIRST}"):
            load_learner(model)


def test_version_1s_model_scores_as_it_did_after_a_newline_on_the_hub(hub):
    hub.commit(SECOND, add_newline)
    found = score(STORED / "photos", OLD_MODEL, Compute(device="cpu", precision="float32", workers=1)).scores
    assert found["safe"].tolist() == pytest.approx(
        pd.read_csv(STORED / "probe.csv")["safe"].tolist(), abs=0.02
    )


def test_version_1s_model_finds_its_weights_in_the_cache_or_says_how_to_fetch_them(hub):
    hub.commit(SECOND, retrain)
    with pytest.raises(UserError, match=r"hf download .* --revision COMMIT"):
        load_learner(OLD_MODEL)
    locate(f"{NAME}@{FIRST}").download()
    assert locate(NAME).revision == SECOND and revision_used_by(OLD_MODEL) == FIRST


def test_a_download_that_was_stopped_is_finished_from_the_same_commit(hub):
    assert not (locate(NAME).folder / "model.safetensors").exists()
    hub.commit(SECOND, retrain), _located.cache_clear()
    assert locate(NAME).fingerprint == locate(str(STORED / "analytic/backbone")).fingerprint


def publish_sharded_siglip(folder):
    shutil.rmtree(folder)
    make("siglip", folder, max_shard_size="40KB")


def test_a_misfit_among_the_methods_costs_no_download_of_weights(hub, file_server, backbones, drawn):
    shutil.rmtree(hub.revisions), hub.commit(SECOND, publish_sharded_siglip)
    names = {"backbone.name": NAME, "method.dualprompt.backbone.name": NAME}
    write_project(drawn, small_params(backbones, names | {"methods": ["hvsp_ll", "derpp", "dualprompt"]}))
    with pytest.raises(UserError, match="dualprompt needs"):
        embed.run()
    assert {Path(path).name for path, _ in file_server.sent} == {"config.json", "preprocessor_config.json"}


def test_only_the_vision_towers_shards_are_downloaded_and_only_once(hub, file_server):
    shutil.rmtree(hub.revisions), hub.commit(SECOND, publish_sharded_siglip)
    published, fingerprint = hub.revisions / SECOND, locate(NAME).fingerprint
    assert fingerprint == locate(str(published)).fingerprint
    counts = [len(list(folder.glob("*.safetensors"))) for folder in (locate(NAME).folder, published)]
    assert 1 < counts[0] < counts[1]
    file_server.sent.clear(), _located.cache_clear(), shutil.rmtree(hub.revisions)
    assert locate(NAME).fingerprint == fingerprint and not file_server.sent


@pytest.mark.parametrize("names_errors", [True, False])
def test_a_repository_of_pickles_is_refused(names_errors, hub):
    hub.names_errors = names_errors
    (hub.revisions / FIRST / "model.safetensors").rename(hub.revisions / FIRST / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"has no model\.safetensors\. Pickled weights"):
        locate(NAME).download()


def test_a_carried_backbone_may_be_laid_out_anew_but_not_retrained(workspace):
    model = shutil.copytree(STORED / "analytic", workspace / "model")
    configure(model / "backbone")
    assert load_learner(model).cities == ["Synthetic A", "Synthetic B"]
    retrain(model / "backbone")
    with pytest.raises(UserError, match="its backbone folder has changed"):
        load_learner(model)
