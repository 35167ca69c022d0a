"""The fast network, optimiser and losses against stock PyTorch and known answers."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from streetshift.errors import NotEstimable
from streetshift.settings.training import Architecture, Schedule
from streetshift.transfer.method import FitData, Inputs, Labelled, Run
from streetshift.transfer.methods import conditional_adapter, dann, get_method, moment_alignment
from streetshift.transfer.neural.adam import Adam
from streetshift.transfer.neural.network import Block, Network, predict
from streetshift.transfer.neural.sampling import Dropout, city_balanced_batches
from streetshift.transfer.neural.training import fit_network, validation_loss

CPU = torch.device("cpu")
SCHEDULE = Schedule(
    updates=150, batch_size=64, learning_rate=3e-3, weight_decay=1e-4, cosine_decay=True, select_every=None
)
RUN = Run(1, Architecture(encoder_units=(24, 8), head_units=8, dropout=0.2), SCHEDULE, "cpu", "float32")


def rows(count, seed, shift=0.0, context=0):
    """The label depends on the first feature; `shift` moves and stretches the others."""
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(count, 6)).astype(np.float32)
    features[:, 1:] = features[:, 1:] * (1 + shift / 2) + shift
    labels = 100 + 10 * features[:, 0]
    return Labelled(features, features[:, :context].copy(), labels, np.arange(count) % 3)


def with_schedule(**changes):
    return replace(RUN, schedule=SCHEDULE.model_copy(update=changes))


def test_block_equals_linear_batchnorm_relu_dropout_in_values_gradients_and_statistics():
    torch.manual_seed(0)
    ours = Block(5, 7)
    nn.init.normal_(ours.norm.weight), nn.init.normal_(ours.norm.bias)
    stock = copy.deepcopy(ours)
    inputs, weights = torch.randn(32, 5), torch.randn(32, 7)
    dropout, twin = (Dropout(0.2, 32 * 7, 3, CPU, torch.float32) for _ in range(2))

    found = ours(inputs, dropout)
    expected = stock.norm(stock.linear(inputs)).relu() * twin.mask(found.shape) / 0.8
    (found * weights).sum().backward()
    (expected * weights).sum().backward()

    torch.testing.assert_close(found, expected)
    for a, b in zip(ours.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)
    torch.testing.assert_close(ours(inputs, None), stock.norm.eval()(stock.linear(inputs)).relu())


def test_dropout_masks_drop_every_unit_at_the_rate_and_independently():
    dropout = Dropout(0.2, 64, 0, CPU, torch.float32)
    masks = torch.stack([dropout.mask(torch.Size([64])) for _ in range(5000)])
    assert (masks.mean(dim=0) - 0.8).abs().max() < 0.025
    assert (torch.corrcoef(masks.T) - torch.eye(64)).abs().max() < 0.07


def test_adam_follows_torch_optim():
    torch.manual_seed(0)
    ours = nn.Linear(4, 3)
    stock = copy.deepcopy(ours)
    fused, reference = Adam(list(ours.parameters()), 0.1), torch.optim.Adam(stock.parameters(), weight_decay=0.1)
    for rate in np.linspace(0.05, 0.001, 20):
        batch = torch.randn(8, 4)
        fused.step(ours(batch).square().mean(), rate)
        reference.param_groups[0]["lr"] = rate
        reference.zero_grad()
        stock(batch).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())


def test_batches_weigh_cities_equally_and_reach_every_row():
    cities = np.array([1] * 90 + [0] * 10)
    drawn = city_balanced_batches(cities, (200, 100), seed=0)
    assert cities[drawn].mean() == pytest.approx(0.5, abs=0.015)
    assert len(np.unique(drawn)) == 100


def test_validation_loss_weighs_cities_equally():
    network = Network((6, 4), 4, 1, 0)
    nn.init.zeros_(network.head[2].weight), nn.init.zeros_(network.head[2].bias)
    validation = replace(rows(4, 0), labels=np.float32([1, 1, 1, 3]), cities=np.array([0, 0, 0, 1]))
    assert validation_loss(network, validation, CPU) == pytest.approx((1 + 9) / 2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_network_learns_in_the_units_of_its_labels(precision):
    fitted = fit_network(FitData(0, rows(600, 0), rows(90, 1)), replace(RUN, precision=precision))
    test = rows(300, 2)
    assert np.abs(predict(fitted.weights, test)[:, 0] - test.labels).mean() < 2.5


def test_the_checkpoint_with_the_lowest_validation_loss_is_kept():
    train, honest = rows(600, 0), rows(90, 1)
    contrary = replace(honest, labels=200 - honest.labels)
    run = with_schedule(select_every=10, cosine_decay=False)
    early = fit_network(FitData(0, train, contrary), run)
    assert early.choices == {"update": 10}
    assert fit_network(FitData(0, train, honest), run).choices["update"] > 50
    stopped = fit_network(FitData(0, train, honest), with_schedule(updates=10, cosine_decay=False))
    # Batches are drawn for the whole budget at once, so only the distance travelled is comparable.
    assert early.weights["head.2.weight"] == pytest.approx(stopped.weights["head.2.weight"], abs=0.06)


def test_a_diverged_fit_is_not_returned():
    with pytest.raises(NotEstimable, match="diverged"):
        fit_network(FitData(0, rows(60, 0), rows(9, 1)), with_schedule(learning_rate=1e30, updates=5))


def test_conditioning_starts_as_the_identity():
    network, features = Network((6, 4), 4, 1, 2), torch.randn(5, 6)
    torch.testing.assert_close(network.encode(features, torch.randn(5, 2)), network.encode(features, features[:, :0]))


# Means (1, 2) against (2, 6); variances (1, 4) against (4, 0).
LATENTS = torch.tensor([[[0.0, 0.0], [2.0, 4.0]], [[0.0, 6.0], [4.0, 6.0]]])


def test_moment_losses_have_their_known_values():
    options = moment_alignment.Options(mean_coefficient=0.3, variance_coefficient=0.1)
    assert moment_alignment.Moments(options).alignment(LATENTS, 0.5) == pytest.approx(0.3 * 8.5 + 0.1 * 12.5)
    assert conditional_adapter.Means(0.2).alignment(LATENTS, 0.5) == pytest.approx(0.2 * 8.5)


def test_dann_weighs_the_domain_loss_once_and_reverses_only_the_encoders_gradient():
    adversary = dann.Adversary(2, dann.Options(coefficient=0.5, discriminator_units=16))
    plain = copy.deepcopy(adversary.discriminator)
    ours, theirs = LATENTS.clone().requires_grad_(), LATENTS.clone().requires_grad_()
    loss = adversary.alignment(ours, 0.1)
    source, target = plain(theirs).sigmoid()
    expected = -0.5 * torch.cat([1 - source, target]).log().mean()
    loss.backward(), expected.backward()

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(ours.grad, -math.tanh(0.5) * theirs.grad)
    torch.testing.assert_close(adversary.discriminator[0].weight.grad, plain[0].weight.grad)
    assert dann.reversal_strength(0) == 0


def latents_after(name, context=0, **options):
    method, target = get_method(name), rows(600, 3, shift=2, context=context)
    source = rows(600, 0, context=context)
    data = FitData(0, source, rows(90, 1, context=context), Inputs(target.features, target.context))
    network = Network.from_weights(method.fit(data, method.options(**options), with_schedule(updates=300)).weights)
    with torch.no_grad():
        return [network.encode(torch.tensor(r.features), torch.tensor(r.context)).numpy() for r in (source, target)]


def gap(latents, statistic):
    return np.mean((statistic(latents[0], axis=0) - statistic(latents[1], axis=0)) ** 2)


def test_moment_alignment_lowers_each_gap_on_a_planted_shift():
    control = latents_after("moment_alignment", mean_coefficient=0, variance_coefficient=0)
    means = latents_after("moment_alignment", mean_coefficient=3, variance_coefficient=0)
    variances = latents_after("moment_alignment", mean_coefficient=0, variance_coefficient=3)
    assert gap(means, np.mean) < gap(control, np.mean) / 2
    assert gap(variances, np.var) < gap(control, np.var) / 2


def test_the_conditional_adapter_lowers_the_mean_gap_on_a_planted_shift():
    control, aligned = (latents_after("conditional_adapter", context=2, coefficient=c) for c in (0, 3))
    assert gap(aligned, np.mean) < gap(control, np.mean) / 2


def test_dann_makes_the_domains_harder_to_tell_apart_on_a_planted_shift():
    from sklearn.linear_model import LogisticRegression

    def separability(coefficient):
        latents = np.concatenate(latents_after("dann", coefficient=coefficient, discriminator_units=16))
        domains = np.repeat([0, 1], 600)
        return LogisticRegression().fit(latents[::2], domains[::2]).score(latents[1::2], domains[1::2])

    assert separability(0.5) < separability(0) - 0.1


def test_zero_alignment_is_the_same_control_for_dann_and_moments():
    without_adversary = latents_after("dann", coefficient=0, discriminator_units=4)
    without_moments = latents_after("moment_alignment", mean_coefficient=0, variance_coefficient=0)
    np.testing.assert_array_equal(without_adversary, without_moments)
