"""The fast network, optimiser and losses against stock PyTorch and known answers."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from streetshift.errors import NotEstimable
from streetshift.settings.transfer import Architecture, Schedule
from streetshift.transfer.methods import REGISTRY, dann
from streetshift.transfer.methods.base import FitData, Inputs, Labelled, Run, method_of
from streetshift.transfer.methods.network import Dropout, Network, city_balanced_batches, predict
from streetshift.transfer.methods.training import (
    Adam,
    Moments,
    Objective,
    fit_network,
    set_gradients,
    validator,
)

CPU = torch.device("cpu")
SCHEDULE = Schedule(
    updates=150, batch_size=64, learning_rate=3e-3, weight_decay=1e-4, cosine_decay=True, select_every=None
)
RUN = Run(1, Architecture(encoder_units=(32, 32), head_units=16, dropout=0.2), SCHEDULE, "cpu", "float32")


def rows(count, seed, shift=0.0, context=0):
    """The label depends on the first feature; `shift` moves and stretches the others."""
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(count, 6)).astype(np.float32)
    features[:, 1:] = features[:, 1:] * (1 + shift / 2) + shift
    labels = 100 + 10 * features[:, 0]
    return Labelled(features, features[:, :context].copy(), labels, np.arange(count) % 3)


def with_schedule(**changes):
    return replace(RUN, schedule=SCHEDULE.model_copy(update=changes))


def stock_loss(network, objective, dropout, batch, progress):
    """The same update from stock layers, for autograd."""
    latent, context, truth = batch
    for block in network.blocks:
        latent = block.norm(block.linear(latent)).relu()
        latent = latent * dropout.mask(latent.shape)
    if network.conditioner:
        scale, shift = network.conditioner(context).chunk(2, dim=1)
        latent = latent * (1 + scale) + shift
    outputs = network.head.output(network.head.hidden(latent).relu())
    task = nn.functional.mse_loss if truth.shape[1] == 1 else nn.functional.cross_entropy
    loss = sum(task(o, t) for o, t in zip(outputs.split(16), truth.split(16), strict=False))
    if isinstance(objective, dann.Adversary):
        strength = math.tanh(5 * progress)
        reversed_latent = (1 + strength) * latent.detach() - strength * latent
        logits = objective.discriminator.output(objective.discriminator.hidden(reversed_latent).relu())
        is_target = torch.arange(32.0)[:, None] // 16
        return loss + 0.5 * nn.functional.binary_cross_entropy_with_logits(logits, is_target)
    return loss + moment_loss(objective, latent.view(2, 16, -1)) if isinstance(objective, Moments) else loss


def moment_loss(objective, latents):
    variances, means = torch.var_mean(latents, dim=1, correction=0)
    gap = nn.functional.mse_loss
    return objective.mean_weight * gap(*means) + objective.variance_weight * gap(*variances)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize(
    ("make_objective", "inputs", "labelled", "context"),
    [
        pytest.param(Objective, 16, 16, 0, id="direct"),
        pytest.param(Objective, 32, 16, 0, id="zero-label continuation"),
        pytest.param(Objective, 32, 32, 0, id="labelled continuation"),
        pytest.param(
            lambda: dann.Adversary(5, dann.Options(coefficient=0.5, discriminator_units=4)),
            32,
            16,
            0,
            id="dann",
        ),
        pytest.param(lambda: Moments(0.3, 0.1), 32, 16, 0, id="moments"),
        pytest.param(lambda: Moments(0.2, 0), 32, 16, 2, id="adapter"),
    ],
)
def test_gradients_and_statistics_equal_autograd_on_stock_layers(
    make_objective, inputs, labelled, context, outputs
):
    torch.manual_seed(0)
    ours = nn.ModuleList([Network((6, 7, 5), 4, outputs, context), make_objective()])
    for parameter in ours.parameters():
        nn.init.normal_(parameter, 0.1, 0.5)
    stock = copy.deepcopy(ours)
    truth = torch.randn(labelled, 1) if outputs == 1 else torch.eye(3)[torch.randint(3, (labelled,))]
    batch = torch.randn(inputs, 6), torch.randn(inputs, context), truth
    dropout, twin = (Dropout(0.2, 32 * 7, 3, CPU, torch.float32) for _ in range(2))

    with torch.no_grad():
        set_gradients(*ours, dropout, batch, 16, 0.1)
    stock_loss(*stock, twin, batch, 0.1).backward()

    for found, expected in zip(ours.parameters(), stock.parameters(), strict=True):
        assert expected.grad.abs().max() > 1e-4
        torch.testing.assert_close(found.grad, expected.grad)
    block, features = stock[0].blocks[0].eval(), batch[0]
    torch.testing.assert_close(
        ours[0].blocks[0].run(features, None)[0], block.norm(block.linear(features)).relu()
    )


def test_dropout_masks_drop_every_unit_at_the_rate_and_independently():
    dropout = Dropout(0.2, 64, 0, CPU, torch.float32)
    masks = torch.stack([dropout.mask(torch.Size([8, 8])).flatten() for _ in range(5000)])
    assert masks.unique().tolist() == [0, 1.25]
    assert (masks.mean(dim=0) - 1).abs().max() < 0.03
    assert (torch.corrcoef(masks.T) - torch.eye(64)).abs().max() < 0.07


def test_adam_follows_torch_optim():
    torch.manual_seed(0)
    ours = nn.Linear(4, 3)
    stock = copy.deepcopy(ours)
    fused, reference = (
        Adam(list(ours.parameters()), 0.1),
        torch.optim.Adam(stock.parameters(), weight_decay=0.1),
    )
    for rate in np.linspace(0.05, 0.001, 20):
        batch = torch.randn(8, 4)
        ours.zero_grad()
        ours(batch).square().mean().backward()
        with torch.no_grad():
            fused.step(rate)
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
    nn.init.zeros_(network.head.output.weight), nn.init.zeros_(network.head.output.bias)
    validation = replace(rows(4, 0), labels=np.float32([1, 1, 1, 3]), cities=np.array([0, 0, 0, 1]))
    assert validator(network, validation, torch.float32)() == pytest.approx((1 + 9) / 2)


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
    last = fit_network(FitData(0, train, contrary), with_schedule(cosine_decay=False))
    losses = [
        validator(Network.from_weights(fit.weights), contrary, torch.float32)() for fit in (early, last)
    ]
    assert losses[0] < losses[1] / 2


def test_a_diverged_fit_is_not_returned():
    with pytest.raises(NotEstimable, match="diverged"):
        fit_network(FitData(0, rows(60, 0), rows(9, 1)), with_schedule(learning_rate=1e38, select_every=5))


def test_conditioning_starts_as_the_identity():
    network, features = Network((6, 4), 4, 1, 2), torch.randn(5, 6)
    one, other = (network.encode(features, torch.randn(5, 2), None)[0] for _ in range(2))
    assert torch.equal(one, other)


# Means (1, 2) against (2, 6); variances (1, 4) against (4, 0).
LATENTS = torch.tensor([[[0.0, 0.0], [2.0, 4.0]], [[0.0, 6.0], [4.0, 6.0]]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_moment_losses_have_their_known_values_and_gradients(dtype):
    assert moment_loss(Moments(0.3, 0.1), LATENTS) == pytest.approx(0.3 * 8.5 + 0.1 * 12.5)
    assert moment_loss(Moments(0.2, 0), LATENTS) == pytest.approx(0.2 * 8.5)
    latents = LATENTS.to(dtype)
    assert Moments(2, 0).latent_gradient(latents, 0).tolist() == [[[-1, -4], [-1, -4]], [[1, 4], [1, 4]]]
    assert Moments(0, 1).latent_gradient(latents, 0).tolist() == [[[3, -8], [-3, 8]], [[-6, 0], [6, 0]]]


def test_dann_has_its_known_gradient():
    adversary = dann.Adversary(2, dann.Options(coefficient=0.5, discriminator_units=1))
    # A discriminator whose logit is the sum of the latent, less 6: here -6, 0, 0 and 4.
    weights = {"hidden.weight": [[1, 1]], "hidden.bias": [1], "output.weight": [[1]], "output.bias": [-7]}
    adversary.discriminator.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    errors = np.array([1 / (1 + math.exp(6)), 0.5, -0.5, 1 / (1 + math.exp(-4)) - 1])
    with torch.no_grad():
        assert not adversary.latent_gradient(LATENTS, 0).any()
        gradient = adversary.latent_gradient(LATENTS, 0.1)
    assert gradient[..., 0].flatten().tolist() == pytest.approx(-0.462117 * 0.5 * errors / 4, rel=1e-4)
    assert adversary.discriminator.output.bias.grad.item() == pytest.approx(0.5 * errors.mean(), rel=1e-4)


def latents_after(name, context=0, **options):
    method, target = method_of(REGISTRY.find(name)), rows(600, 3, shift=2, context=context)
    source = rows(600, 0, context=context)
    data = FitData(0, source, rows(90, 1, context=context), Inputs(target.features, target.context))
    network = Network.from_weights(
        method.fit(data, method.options(**options), with_schedule(updates=300)).weights
    )
    with torch.no_grad():
        return [
            network.encode(torch.tensor(r.features), torch.tensor(r.context), None)[0].numpy()
            for r in (source, target)
        ]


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


def test_dann_defeats_its_discriminator_on_a_planted_shift(monkeypatch):
    def discriminator_accuracy():
        made, make = [], dann.Adversary
        with monkeypatch.context() as patch:
            patch.setattr(dann, "Adversary", lambda *arguments: made.append(make(*arguments)) or made[0])
            latents = latents_after("dann", coefficient=0.5, discriminator_units=16)
        source, target = (made[0].discriminator.run(torch.tensor(domain))[0] for domain in latents)
        return torch.cat([source < 0, target > 0]).float().mean()

    opposed = discriminator_accuracy()
    monkeypatch.setattr(dann, "reversal_strength", lambda progress: 0.0)
    assert opposed < 0.7 and discriminator_accuracy() > 0.85


def test_zero_alignment_is_the_same_control_for_dann_and_moments():
    without_adversary = latents_after("dann", coefficient=0, discriminator_units=4)
    without_moments = latents_after("moment_alignment", mean_coefficient=0, variance_coefficient=0)
    np.testing.assert_array_equal(without_adversary, without_moments)
