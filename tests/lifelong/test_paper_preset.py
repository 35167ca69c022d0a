"""The `paper` preset against the numbers and protocol that the paper states."""

from types import SimpleNamespace

import pytest

from streetshift.lifelong.methods import REGISTRY
from streetshift.project.params import assign
from streetshift.project.studies import paper_preset
from streetshift.runtime.environment import TEMPLATE
from streetshift.settings.base import PARAMS, read_params
from streetshift.settings.lifelong import LifelongSettings, Training
from streetshift.settings.photos import PhotoSettings


@pytest.fixture(scope="module")
def paper():
    params = read_params(TEMPLATE / PARAMS)
    assign(params, paper_preset("lifelong"))
    return params


def options(settings):
    learners = {name: REGISTRY.find(name).load() for name in settings.methods}
    return SimpleNamespace(**{n: m.options_type.parse(settings.method[n], n) for n, m in learners.items()})


def test_training_is_as_in_section_3(paper):
    settings = LifelongSettings.from_params(paper)
    loop, hvsp = settings.training, options(settings).hvsp_ll
    assert (loop.epochs, loop.keep_epoch, loop.warmup_steps) == (30, "last", 0)
    assert (loop.learning_rate, hvsp.anchor_learning_rate) == (5e-4, 1e-4)
    assert (loop.buffer.size, hvsp.selection) == (2000, "coverage")
    assert (loop.ranking_weight, hvsp.spread_weight) == (0.4, 0.3)
    assert (hvsp.equity_weight, hvsp.retention_weight) == (0.6, 1.2)
    assert hvsp.anchors.model_dump() == {"macro": 5, "meso": 9, "micro": 21}


def test_the_protocol_is_as_in_section_4(paper):
    photos, settings = PhotoSettings.from_params(paper), LifelongSettings.from_params(paper)
    assert (photos.split.method, photos.split.test_share) == ("random", 0.15)
    assert (photos.ratings.method, photos.split.rate_first) == ("trueskill", True)
    assert (settings.stream.order, settings.stream.held_out, settings.stream.degraded_share) == ((), 3, 0.3)
    assert settings.seeds == settings.experiment.ablations.seeds == settings.experiment.sensitivity.seeds == 5


def test_the_baselines_have_the_papers_backbone_and_budget(paper):
    settings = LifelongSettings.from_params(paper)
    method = options(settings)
    assert {"resnet50", "swin_b", "ewc", "icarl", "derpp", "dualprompt"} < set(settings.methods)
    assert settings.backbone.name == method.dualprompt.backbone.name == "facebook/dinov2-base"
    for own in (method.resnet50, method.swin_b, method.dualprompt):
        assert (own.epochs, own.most_seeds) == (30, 5)
    # The depths of DINOv2-Base, ResNet-50 and Swin-B.
    for tuned, blocks in ((method.derpp, 12), (method.resnet50, 16), (method.swin_b, 24)):
        assert tuned.trainable_blocks >= blocks


def test_settings_without_a_warm_up_get_the_templates():
    training = read_params(TEMPLATE / PARAMS)["lifelong"]["training"]
    expected = training.pop("warmup_steps")
    assert Training.model_validate(training).warmup_steps == expected
