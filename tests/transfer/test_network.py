"""The network, its training and each method's loss, against stock PyTorch and known answers."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from streetshift.errors import NotEstimable, UserError
from streetshift.runtime.hashing import derive_seed
from streetshift.settings.transfer import Architecture, Schedule
from streetshift.transfer.methods import REGISTRY, augmentation, conditional_adapter, dann, moment_alignment
from streetshift.transfer.methods.base import FitData, Inputs, Labelled, Run, method_of
from streetshift.transfer.methods.network import Dropout, Network, initial_weights, predict
from streetshift.transfer.methods.training import (
    Batch,
    Objective,
    city_balanced_batches,
    fit_network,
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


def unlabelled(given):
    return Inputs(given.features, given.context)


class Stock(nn.Module):
    """The protocol's network from stock layers, under the names that saved models use."""

    def __init__(self, outputs, context):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleDict({"linear": nn.Linear(inputs, 32, bias=False), "norm": nn.BatchNorm1d(32)})
            for inputs in (6, 32)
        )
        self.head = nn.ModuleDict({"hidden": nn.Linear(32, 16), "output": nn.Linear(16, outputs)})
        if context:
            self.conditioner = nn.Linear(context, 64)
            nn.init.zeros_(self.conditioner.weight), nn.init.zeros_(self.conditioner.bias)

    def forward(self, latent, context, dropout=None):
        for block in self.blocks:
            latent = block.norm(block.linear(latent)).relu()
            latent = latent * dropout.mask(latent.shape) if dropout else latent
        if context.shape[1]:
            scale, shift = self.conditioner(context).chunk(2, dim=1)
            latent = latent * (1 + scale) + shift
        return latent, self.head.output(self.head.hidden(latent).relu())


def stock_fit(name, data, schedule):
    """The whole fit with stock layers, optimiser and schedule, on the same batches and dropout masks."""
    torch.manual_seed(RUN.seed)
    network = Stock(data.classes or 1, data.train.context.shape[1])
    critic = nn.Sequential(nn.Linear(32, 4), nn.ReLU(), nn.Linear(4, 1))
    optimiser = torch.optim.Adam(
        [*network.parameters(), *critic.parameters()],
        schedule.learning_rate,
        weight_decay=schedule.weight_decay,
    )
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, schedule.updates)
    dropout = Dropout(0.2, 2 * 64 * 32, derive_seed(RUN.seed, "dropout"), CPU, torch.float32)
    shape = schedule.updates, 64
    domains = [(data.train, city_balanced_batches(data.train.cities, shape, derive_seed(RUN.seed, "source")))]
    if data.target:
        domains.append(
            (data.target, np.random.default_rng(derive_seed(RUN.seed, "target")).integers(50, size=shape))
        )
    for update in range(schedule.updates):
        features, context = (
            torch.tensor(np.vstack([getattr(given, part)[drawn[update]] for given, drawn in domains]))
            for part in ("features", "context")
        )
        latent, outputs = network(features, context, dropout)
        loss = 0
        for (given, drawn), own in zip(domains, outputs.split(64), strict=True):
            if isinstance(given, Labelled):
                labels = torch.tensor(given.labels[drawn[update]])
                if data.classes:
                    loss += nn.CrossEntropyLoss()(own, labels)
                else:
                    loss += nn.MSELoss()(
                        own[:, 0], (labels - data.train.labels.mean()) / data.train.labels.std()
                    )
        if name == "dann":
            strength = math.tanh(5 * update / schedule.updates)
            chances = critic((1 + strength) * latent.detach() - strength * latent).sigmoid()
            loss += -0.5 * torch.cat([1 - chances[:64], chances[64:]]).log().mean()
        elif name != "direct":
            variances, means = torch.var_mean(latent.view(2, 64, -1), dim=1, correction=0)
            loss += 3 * nn.MSELoss()(*means) + (name == "moment_alignment") * 2 * nn.MSELoss()(*variances)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        decay.step()
    return network.eval()


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(
    ("name", "options", "target"),
    [
        ("direct", {}, lambda given: None),
        pytest.param("direct", {}, unlabelled, id="zero-label continuation"),
        pytest.param("direct", {}, lambda given: given, id="labelled continuation"),
        ("dann", {"coefficient": 0.5, "discriminator_units": 4}, unlabelled),
        ("moment_alignment", {"mean_coefficient": 3, "variance_coefficient": 2}, unlabelled),
        ("conditional_adapter", {"coefficient": 3}, unlabelled),
    ],
)
def test_a_fit_equals_one_by_stock_layers_and_optimiser(name, options, target, classes):
    context = 2 * (name == "conditional_adapter")
    train, pool = rows(90, 0, context=context), rows(50, 1, shift=1, context=context)
    if classes:
        train, pool = (replace(each, labels=each.features[:, :3].argmax(axis=1)) for each in (train, pool))
    data, run = FitData(classes, train, train, target(pool)), with_schedule(updates=6, weight_decay=0.01)
    method = method_of(REGISTRY.find(name))
    weights, stock = (
        method.fit(data, method.options(**options), run).weights,
        stock_fit(name, data, run.schedule),
    )

    assert set(weights) == {*stock.state_dict(), "label_mean", "label_scale"}
    for key, expected in stock.state_dict().items():
        if expected.is_floating_point():
            np.testing.assert_allclose(weights[key], expected, atol=2e-5, err_msg=key)
    outputs = stock(torch.tensor(pool.features), torch.tensor(pool.context))[1].detach()
    expected = outputs.softmax(dim=1) if classes else outputs * train.labels.std() + train.labels.mean()
    np.testing.assert_allclose(predict(weights, pool), expected, rtol=1e-4)


def test_fitting_and_predicting_leave_the_callers_state_alone():
    before = torch.get_rng_state()
    try:
        flushes = torch.set_flush_denormal(True)
        with torch.no_grad():
            fitted = fit_network(FitData(0, rows(60, 0), rows(9, 1)), with_schedule(updates=2))
        assert (sys.float_info.min / 2 == 0) == flushes
    finally:
        torch.set_flush_denormal(False)
    predict(fitted.weights, rows(9, 1))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_fit_does_not_import_the_compiler():
    script = (
        f"import runpy, sys; runpy.run_path({__file__!r})['latents_after']"
        "('dann', updates=2, coefficient=1, discriminator_units=4); sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dropout_masks_drop_every_unit_at_the_rate_and_independently():
    dropout = Dropout(0.2, 64, 0, CPU, torch.float32)
    masks = torch.stack([dropout.mask(torch.Size([8, 8])).flatten() for _ in range(5000)])
    assert masks.unique().tolist() == [0, 1.25]
    assert (masks.mean(dim=0) - 1).abs().max() < 0.03
    assert (torch.corrcoef(masks.T) - torch.eye(64)).abs().max() < 0.07


def test_batches_weigh_cities_equally_and_reach_every_row():
    cities = np.array([1] * 90 + [0] * 10)
    drawn = city_balanced_batches(cities, (200, 100), seed=0)
    assert cities[drawn].mean() == pytest.approx(0.5, abs=0.015)
    assert len(np.unique(drawn)) == 100


def test_validation_loss_weighs_cities_equally():
    validation = replace(rows(4, 0), labels=np.float32([1, 1, 1, 3]), cities=np.array([0, 0, 0, 1]))
    weights = initial_weights(FitData(0, validation, validation), RUN.network)
    network = Network({name: 0 * array for name, array in weights.items()} | {"label_scale": np.float32(1)})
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
    losses = [validator(Network(fit.weights), contrary, torch.float32)() for fit in (early, last)]
    assert losses[0] < losses[1] / 2


def test_a_diverged_fit_is_not_returned():
    with pytest.raises(NotEstimable, match="diverged"):
        fit_network(FitData(0, rows(60, 0), rows(9, 1)), with_schedule(learning_rate=1e38, select_every=5))


# Means (1, 2) against (2, 6); variances (1, 4) against (4, 0).
LATENTS = torch.tensor([[[0.0, 0.0], [2.0, 4.0]], [[0.0, 6.0], [4.0, 6.0]]])


def batch_of(latents, progress=0.0):
    return Batch(tuple(latents), labels=None, head=None, progress=progress)


def test_moment_losses_have_their_known_values_and_gradients():
    def loss(latents, means, variances):
        options = moment_alignment.Options(mean_coefficient=means, variance_coefficient=variances)
        return moment_alignment.Moments(options, 2).loss(batch_of(latents))

    assert loss(LATENTS, 0.3, 0.1) == pytest.approx(0.3 * 8.5 + 0.1 * 12.5)
    assert torch.autograd.gradcheck(loss, (LATENTS.double().requires_grad_(), 0.3, 0.1))
    adapter = conditional_adapter.Means(conditional_adapter.Options(coefficient=0.2), 2)
    assert adapter.loss(batch_of(LATENTS)) == pytest.approx(0.2 * 8.5)


@pytest.mark.parametrize(("progress", "strength"), [(0, 0), (0.1, 0.462117), (1, 0.999909)])
def test_dann_reverses_the_encoders_gradient_and_not_the_discriminators(progress, strength):
    adversary = dann.Adversary(dann.Options(coefficient=0.5, discriminator_units=1), 2)
    # A discriminator whose logit is the sum of the latent, less 6: here -6, 0, 0 and 4.
    weights = {"0.weight": [[1, 1]], "0.bias": [1], "2.weight": [[1]], "2.bias": [-7]}
    adversary.discriminator.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    chances, latents = 1 / (1 + np.exp([6, 0, 0, -4])), LATENTS.clone().requires_grad_()
    loss = adversary.loss(batch_of(latents, progress))
    loss.backward()

    assert loss.item() == pytest.approx(-0.5 * np.log([*(1 - chances[:2]), *chances[2:]]).mean())
    slopes = 0.5 * (chances - [0, 0, 1, 1]) / 4
    assert latents.grad[..., 0].flatten().tolist() == pytest.approx(-strength * slopes, rel=1e-4)
    assert adversary.discriminator[2].bias.grad.item() == pytest.approx(slopes.sum(), rel=1e-4)


def test_augmentation_adds_noise_of_its_scale():
    noisy = augmentation.Noise(augmentation.Options(noise_scale=0.3), 2).perturb(torch.ones(400, 100))
    assert [noisy.mean(), noisy.std()] == pytest.approx([1, 0.3], abs=0.01)


def test_in_bfloat16_hidden_layers_use_it_and_latents_and_losses_are_float32():
    seen = {}

    class Watched(dann.Adversary):
        def loss(self, batch):
            loss = super().loss(batch)
            seen.update(hidden=self.discriminator[0](batch.source), latent=batch.target, loss=loss)
            return loss

    data = FitData(0, rows(60, 0), rows(9, 1), unlabelled(rows(60, 2)))
    run = replace(with_schedule(updates=2), precision="bfloat16")
    fitted = fit_network(data, run, Watched, dann.Options(coefficient=1, discriminator_units=4))
    assert [value.dtype for value in seen.values()] == [torch.bfloat16, torch.float32, torch.float32]
    assert torch.equal(seen["latent"], seen["latent"].bfloat16().float())
    assert fitted.weights["blocks.0.linear.weight"].dtype == np.float32


def objective(loss):
    return type("Mine", (Objective,), {"loss": lambda self, batch: loss(batch)})


def test_a_loss_can_use_the_head_and_the_labels():
    """This one cancels the task's loss and puts its opposite in its place."""

    def contrary(batch):
        values = batch.head(batch.source)[:, 0]
        return (values + batch.labels).square().mean() - (values - batch.labels).square().mean()

    fitted, test = fit_network(FitData(0, rows(600, 0), rows(9, 1)), RUN, objective(contrary)), rows(300, 2)
    assert np.corrcoef(predict(fitted.weights, test)[:, 0], test.labels)[0, 1] < -0.9


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch: None, "Mine.loss must return one number"),
        (lambda batch: batch.source.mean(dim=0), "Mine.loss must return one number"),
        (lambda batch: batch.source.mean().detach(), "keeps its gradient"),
        (lambda batch: batch.target.mean(), "only if its method has Access.POOL"),
    ],
)
def test_a_wrong_loss_is_explained(loss, message):
    with pytest.raises(UserError, match=message):
        fit_network(FitData(0, rows(60, 0), rows(9, 1)), RUN, objective(loss))


def latents_after(name, context=0, updates=300, **options):
    method, target = method_of(REGISTRY.find(name)), rows(600, 3, shift=2, context=context)
    source = rows(600, 0, context=context)
    data = FitData(0, source, rows(90, 1, context=context), unlabelled(target))
    network = Network(method.fit(data, method.options(**options), with_schedule(updates=updates)).weights)
    return [
        network.encode(torch.tensor(r.features), torch.tensor(r.context)).numpy() for r in (source, target)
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
    made, build = [], dann.Adversary.__init__
    monkeypatch.setattr(dann.Adversary, "__init__", lambda *given: build(*given) or made.append(given[0]))

    def discriminator_accuracy():
        latents = latents_after("dann", coefficient=0.5, discriminator_units=16)
        source, target = (made[-1].discriminator(torch.tensor(domain)) for domain in latents)
        return torch.cat([source < 0, target > 0]).float().mean()

    opposed = discriminator_accuracy()
    monkeypatch.setattr(dann, "reversal_strength", lambda progress: 0.0)
    assert opposed < 0.7 and discriminator_accuracy() > 0.85


def test_zero_alignment_is_the_same_control_for_dann_and_moments():
    without_adversary = latents_after("dann", coefficient=0, discriminator_units=4)
    without_moments = latents_after("moment_alignment", mean_coefficient=0, variance_coefficient=0)
    np.testing.assert_array_equal(without_adversary, without_moments)
