"""A known answer for each gradient-trained baseline, and for the loop that they share."""

import copy
from dataclasses import replace

import pytest
import torch
from lifelong.toys import BFLOAT16, CPU, WIDTH, cued, made_up
from torch import nn

from streetshift.evaluation.scores import mean_spearman
from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods import ewc
from streetshift.lifelong.methods.buffers import herd
from streetshift.lifelong.methods.gradient import perception_loss, rate_factor
from streetshift.lifelong.methods.networks import FrozenNetwork
from streetshift.lifelong.stream import absorb, new_learner
from streetshift.runtime.device import autocast
from streetshift.vision.backbones.load import load_backbone


def taught(recipe, turns):
    learner = new_learner(recipe, turns[0].train.labels.shape[1], 0)
    for turn in turns:
        absorb(learner, turn, 0, CPU)
    return learner


def two_cities(second_slope):
    """Two recognisable cities that rate the same cue. A constant's error is 0.2 in either."""
    turns = []
    for city, slope, look in (("A", 1, 2), ("B", second_slope, -2)):
        cue = 4 * torch.rand(40, 1) - 2
        turns.append(Turn(city, cued(city, cue, 0.5 + 0.2 * slope * cue, look), Examples.none(1)))
    return turns


def opposed_cities():
    return two_cities(-1)


def error(learner, examples):
    return float((learner.predict(examples.photos) - examples.labels).abs().mean())


LONG = {"training.epochs": 15, "method.dualprompt.epochs": 15}


@pytest.mark.parametrize("method", ["finetune", "dualprompt", "joint", "ewc", "icarl", "derpp", "hvsp_ll"])
def test_a_contradicted_city_is_forgotten_unless_the_head_is_protected(method, recipe):
    first, second = opposed_cities()
    learner = taught(recipe(method, LONG), [first])
    assert error(learner, first.train) < 0.08
    untaught = error(learner, second.train)
    absorb(learner, second, 0, CPU)
    assert error(learner, second.train) < 0.7 * untaught
    # DualPrompt keeps a prompt a city, but all cities share its head.
    if method in ("finetune", "dualprompt"):
        assert error(learner, first.train) > 0.2
    else:
        assert error(learner, first.train) < 0.1


@pytest.mark.parametrize("method", ["dualprompt", "hvsp_ll"])
def test_a_city_that_agrees_leaves_the_earlier_ranking_intact(method, recipe):
    turns = two_cities(1)
    learner = taught(recipe(method, LONG), turns)
    for turn in turns:
        assert mean_spearman(learner.predict(turn.train.photos), turn.train.labels) > 0.9


@pytest.mark.parametrize("correlation", [0.3, 0.83])
@pytest.mark.parametrize("method", ["finetune", "hvsp_ll"])
def test_scores_are_on_the_labels_scale(method, correlation, recipe):
    def city(photos):
        cue, noise = torch.randn(2, photos, 1)
        expected = 0.5 + 0.1 * correlation * cue
        return cued("A", cue, expected + 0.1 * (1 - correlation**2) ** 0.5 * noise), expected

    (train, _), (validation, _), (test, expected) = city(600), city(100), city(500)
    settings = {"training.epochs": 5, "training.batch_size": 32, "training.learning_rate": 0.003}
    ranked, plain = (
        taught(recipe(method, settings | changes), [Turn("A", train, validation)])
        for changes in ({}, {"training.ranking_weight": 0})
    )
    assert ranked.predict(test.photos).std() / expected.std() == pytest.approx(1, abs=0.25)
    assert error(ranked, test) < 1.05 * error(plain, test)


def test_the_rate_rises_and_then_follows_pytorchs_cosine():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule, cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 7), []
    for _ in range(7):
        cosine += schedule.get_last_lr()
        optimiser.step()
        schedule.step()
    assert [rate_factor(step, 7, 0) for step in range(7)] == pytest.approx(cosine)
    assert [rate_factor(step, 10, 30) for step in range(10)] == pytest.approx([0.25, 0.5, 0.75, *cosine])


def test_autocast_follows_a_weight_that_changes():
    layer, inputs = nn.Linear(4, 4), torch.randn(2, 4)
    with autocast(inputs.device, "bfloat16"):
        layer(inputs)
        layer.load_state_dict({name: torch.zeros_like(x) for name, x in layer.state_dict().items()})
        assert not layer(inputs).any()


@pytest.mark.parametrize("method", ["hvsp_ll", "derpp", "icarl", "ewc"])
def test_in_bfloat16_what_is_kept_of_a_city_comes_from_the_kept_epoch(method, recipe, monkeypatch):
    train = opposed_cities()[0].train
    # Every epoch of learning makes these worse, so the kept epoch is far from the last.
    turn = Turn("A", train, Examples.of(train.photos, 1 - train.labels))
    learner = new_learner(recipe(method, {"training.epochs": 8}), 1, 0)
    finish, before = type(learner).finish, []

    def watched(self, turn):
        before.extend([copy.deepcopy(self), torch.get_rng_state()])
        finish(self, turn)

    monkeypatch.setattr(type(learner), "finish", watched)
    absorb(learner, turn, 0, BFLOAT16)
    # The same weights in new tensors, of which no copy in bfloat16 can exist.
    fresh, random_state = before
    torch.set_rng_state(random_state)
    with autocast(torch.device("cpu"), "bfloat16"):
        finish(fresh, turn)
    assert [p.sha256 for p in learner.rehearsal.photos] == [p.sha256 for p in fresh.rehearsal.photos]
    kept = ([one.rehearsal.recorded, *one.buffers()] for one in (learner, fresh))
    torch.testing.assert_close(*kept, atol=0, rtol=0, equal_nan=True)


def test_the_kept_epoch_is_the_best_on_validation_data(recipe):
    train = opposed_cities()[0].train
    # Every epoch of learning makes these worse.
    turn = Turn("A", train, Examples.of(train.photos, 1 - train.labels))
    settings = {"training.epochs": 10, "training.learning_rate": 0.001}
    best, last = (
        taught(recipe("finetune", settings | {"training.keep_epoch": k}), [turn]) for k in ("best", "last")
    )
    assert error(best, turn.validation) < error(last, turn.validation) - 0.05


def test_fisher_of_a_linear_model_is_the_mean_of_x_squared():
    x = torch.randn(9, 2 * WIDTH)
    network = FrozenNetwork(nn.Linear(2 * WIDTH, 1, bias=False))
    network.regressor.output = type("Output", (), {"weight": network.regressor.weight})
    fisher = ewc.fisher_diagonal(network, made_up("A", torch.rand(9, 1), x).photos)
    torch.testing.assert_close(fisher, x.square().mean(dim=0))


def test_ewcs_one_quadratic_pulls_as_the_sum_of_every_citys(recipe):
    learner, anchors = new_learner(recipe("ewc", {"method.ewc.strength": 3}), 1, 0), []
    for turn in opposed_cities():
        absorb(learner, turn, 0, CPU)
        anchors.append((ewc.fisher_diagonal(learner.network, turn.train.photos), learner._weights().detach()))
    unlabelled = made_up("C", torch.full((2, 1), torch.nan))
    pull = torch.cat(
        [g.flatten() for g in torch.autograd.grad(learner.loss(unlabelled), learner.parameters())]
    )
    expected = sum(3 * fisher * (learner._weights() - centre) for fisher, centre in anchors)
    torch.testing.assert_close(pull, expected, atol=1e-4, rtol=1e-3)


def test_icarl_keeps_the_head_of_each_citys_herd_and_distils_the_previous_model(recipe, embedded):
    turns, _ = embedded(recipe("icarl"))
    first, second = taught(recipe("icarl"), turns[:1]), taught(recipe("icarl"), turns[:2])
    order = herd(first.infer(first._representation, turns[0].train.photos), 7)
    assert [p.sha256 for p in second.rehearsal.photos[:7]] == [turns[0].train.photos[i].sha256 for i in order]

    first.add_city(turns[1].city)
    examples = first.begin(turns[1])
    previous = first.predict(examples.photos)
    first.network.regressor.output.bias.data += 1
    now = first.predict(examples.photos)
    expected = perception_loss(now, examples.labels, 0.4) + (now - previous).square().mean()
    torch.testing.assert_close(first.loss(examples), expected)


def test_derpp_replays_outputs_and_labels_from_two_draws(recipe, monkeypatch):
    # An untrained network's outputs are all 0, and its scores 0.5.
    learner = new_learner(recipe("derpp"), 1, 0)
    buffer = made_up("A", torch.tensor([[0.0], [0.9]]))
    learner.rehearsal = buffer.with_recorded(torch.tensor([[2.0], [5.0]]))
    draws = iter([0, 1])
    monkeypatch.setattr(Examples, "sample", lambda self, count: self[[next(draws)]])
    loss = learner.loss(made_up("B", torch.tensor([[0.2]]))).item()
    assert loss == pytest.approx(0.3**2 + 0.5 * 2.0**2 + 0.5 * 0.4**2)


@pytest.mark.parametrize("method", ["resnet50", "swin_b", "ewc", "icarl", "derpp"])
@pytest.mark.parametrize("blocks", [1, 99])
def test_backbone_blocks_really_train_and_the_shared_copy_does_not(method, blocks, recipe, embedded):
    chosen = recipe(method, {f"method.{method}.trainable_blocks": blocks, "method.ewc.fisher_photos": 2})
    shared = load_backbone(chosen.backbone.name, blocks)
    before = copy.deepcopy(shared.state_dict())
    tail = taught(chosen, embedded(chosen)[0][:1]).network.tail
    assert len(tail.blocks) == min(blocks, len(shared.frozen) + len(shared.trainable))
    for trained, pretrained in zip(tail.blocks, shared.trainable, strict=True):
        assert (next(trained.parameters()) - next(pretrained.parameters())).abs().max() > 1e-5
    torch.testing.assert_close(shared.state_dict(), before, atol=0, rtol=0)


def test_swin_scores_a_city_by_its_own_head_and_a_new_city_by_all(recipe, embedded):
    turns, test = embedded(recipe("swin_b"))
    first, second = taught(recipe("swin_b"), turns[:1]), taught(recipe("swin_b"), turns[:2])
    torch.testing.assert_close(second.network.earlier[0].state_dict(), first.network.regressor.state_dict())
    photos = [replace(test.photos[0], city=city) for city in ("Arlen", "Brook", "Elsewhere")]
    logits = second.infer(second.network, photos)
    torch.testing.assert_close(logits[0], second.network.earlier[0](second.network.features(photos))[0])
    assert not torch.allclose(logits[0], logits[1])
    torch.testing.assert_close(logits[2], logits[:2].mean(dim=0))


def test_a_prefix_acts_as_extra_tokens_would_in_the_pretrained_block(backbones):
    block = load_backbone(str(backbones / "dinov2"), 4).trainable[0]
    tokens, extra = torch.randn(2, 6, WIDTH), torch.randn(2, 5, WIDTH)
    prefix = torch.stack(block.qkv(block.norm1(extra)).chunk(3, dim=2)[1:], dim=1)
    torch.testing.assert_close(block(tokens, prefix), block(torch.cat([extra, tokens], dim=1))[:, 5:])


def test_dualprompt_trains_the_shared_and_newest_prompts_and_picks_by_key(recipe, embedded):
    turns, test = embedded(recipe("dualprompt"))
    first, second = (taught(recipe("dualprompt"), turns[:n]).network for n in (1, 2))
    assert torch.equal(first.by_city[0], second.by_city[0])
    assert not torch.equal(second.by_city[0], second.by_city[1])
    assert not torch.equal(first.shared, second.shared)

    photos = [test.photos[0], test.photos[-1]]
    second.keys = second.queries(photos).flip(0)
    assert second.matching_city(photos).tolist() == [1, 0]
    before = second.eval().features(photos)
    second.by_city[0].data += 1
    assert (second.features(photos) != before).any(dim=1).tolist() == [False, True]


@pytest.mark.parametrize(("method", "own"), [("swin_b", "heads"), ("dualprompt", "by_city")])
def test_more_photos_of_a_city_train_its_own_part_and_no_other_citys(method, own, recipe, embedded):
    turns, _ = embedded(recipe(method))
    before, after = (
        getattr(taught(recipe(method), seen).network, own) for seen in (turns, [*turns, turns[1]])
    )

    def weights(part):
        return part if torch.is_tensor(part) else nn.utils.parameters_to_vector(part.parameters())

    moved = [not torch.equal(weights(a), weights(b)) for a, b in zip(before, after, strict=True)]
    assert moved == [False, True, False]


def test_dualprompts_key_is_the_same_whether_a_city_comes_whole_or_in_parts(recipe, embedded):
    first, second, _ = embedded(recipe("dualprompt"))[0]
    early, late = (replace(first, train=first.train[rows]) for rows in (range(12), range(12, 16)))
    whole, parts = (taught(recipe("dualprompt"), t).network for t in ([first, second], [early, second, late]))
    torch.testing.assert_close(parts.keys, whole.keys)
