"""The one training loop. A method changes it only through an `Objective`.

On a network this small the class costs three times as much as the kernel, and it imports the
compiler stack, which takes longer than a short fit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streetshift.errors import NotEstimable
from streetshift.runtime.device import pick_device, pick_dtype
from streetshift.runtime.hashing import derive_seed
from streetshift.transfer.methods.base import FitData, Fitted, Labelled, Matrix, Run
from streetshift.transfer.methods.network import Dropout, Network, city_balanced_batches


class Adam:
    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self._parameters = list(parameters)
        self._weight_decay = weight_decay
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = torch.zeros((), device=parameters[0].device)

    def step(self, learning_rate: float) -> None:
        """Call this with gradient tracking off."""
        self._steps.add_(1)
        torch._fused_adam_(
            self._parameters,
            [cast(Tensor, parameter.grad) for parameter in self._parameters],
            self._means,
            self._squares,
            [],
            [self._steps] * len(self._parameters),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class Objective(nn.Module):
    """Plain supervised training. Any parameters of a subclass are trained but not saved.

    `latents` has the shape (2, batch, units): the source batch, then the target batch.
    """

    def perturb(self, features: Tensor) -> Tensor:
        """The batch as the network will see it."""
        return features

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        """What the method adds to the task's gradient. It also sets `.grad` on its own parameters."""
        return torch.zeros_like(latents)


class Moments(Objective):
    """The loss is the weighted sum of two gaps between the source and target batches.

    Each is a mean over coordinates of a squared difference: of means, and of (population) variances.
    """

    def __init__(self, mean_weight: float, variance_weight: float) -> None:
        super().__init__()
        self.mean_weight, self.variance_weight = mean_weight, variance_weight

    def latent_gradient(self, latents: Tensor, progress: float) -> Tensor:
        _, batch, units = latents.shape
        # Float32 throughout: the gaps are small differences of large sums.
        exact = latents.to(torch.float32, copy=True)
        means = exact.sum(dim=1, keepdim=True).div_(batch)
        gradient = (means - means.flip(0)).mul_(2 * self.mean_weight / (batch * units))
        if not self.variance_weight:
            return torch.empty_like(latents).copy_(gradient)
        centred = exact.sub_(means)
        variances = (centred * centred).sum(dim=1, keepdim=True).div_(batch)
        slope = (variances - variances.flip(0)).mul_(4 * self.variance_weight / (batch * units))
        return torch.addcmul(gradient, centred, slope, out=centred).to(latents.dtype)


def fit_network(data: FitData, run: Run, make_objective: Callable[[], Objective] = Objective) -> Fitted:
    """Train a new network, or go on from `data.parent`.

    One seed gives every method the same initial weights and source batches, so their results pair.
    """
    device = pick_device(run.device)
    with _seeded(run.seed, device):
        network = _new_network(data, run) if data.parent is None else Network.from_weights(data.parent)
        return _train(network.to(device), make_objective().to(device), data, run, device)


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        # Weight decay drives unused weights into the subnormal range, where some processors crawl.
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)


def _new_network(data: FitData, run: Run) -> Network:
    widths = (data.train.features.shape[1], *run.network.encoder_units)
    network = Network(widths, run.network.head_units, max(data.classes, 1), data.train.context.shape[1])
    if not data.classes:
        network.label_mean.fill_(float(data.train.labels.mean()))
        network.label_scale.fill_(float(data.train.labels.std()) or 1.0)
    return network


class Batches:
    """Every batch of a fit, drawn before it starts: source rows, then as many of any target's."""

    def __init__(self, data: FitData, run: Run, network: Network, dtype: torch.dtype) -> None:
        device = network.label_mean.device
        parts = [data.train, *([data.target] if data.target else [])]
        shape = (run.schedule.updates, run.schedule.batch_size)
        drawn = [city_balanced_batches(data.train.cities, shape, derive_seed(run.seed, "source"))]
        if data.target:
            generator = np.random.default_rng(derive_seed(run.seed, "target"))
            drawn.append(len(data.train.labels) + generator.integers(len(data.target.features), size=shape))
        labelled = [rows.labels for rows in parts if isinstance(rows, Labelled)]
        self._rows = torch.tensor(np.hstack(drawn), device=device).unbind()
        self._labelled_rows = torch.tensor(np.hstack(drawn[: len(labelled)]), device=device).unbind()
        self._features = _joined([rows.features for rows in parts], device, dtype)
        self._context = _joined([rows.context for rows in parts], device, dtype)
        self._truth = _as_outputs(np.concatenate(labelled), network)

    def __getitem__(self, update: int) -> tuple[Tensor, Tensor, Tensor]:
        """Features, context, and the truth for the leading rows that have labels."""
        rows, context = self._rows[update], self._context
        return (
            self._features.index_select(0, rows),
            context.index_select(0, rows) if context.shape[1] else context,
            self._truth.index_select(0, self._labelled_rows[update]),
        )


def _joined(parts: list[Matrix], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(np.concatenate(parts)).to(device, dtype)


def _as_outputs(labels: NDArray[Any], network: Network) -> Tensor:
    """One standardised column, or one indicator column a class."""
    truth = torch.tensor(labels, device=network.label_mean.device)
    if truth.is_floating_point():
        return ((truth - network.label_mean) / network.label_scale)[:, None]
    return nn.functional.one_hot(truth, network.head.output.out_features).float()


@torch.no_grad()
def _train(network: Network, objective: Objective, data: FitData, run: Run, device: torch.device) -> Fitted:
    schedule, dtype = run.schedule, pick_dtype(device, run.precision)
    batches = Batches(data, run, network, dtype)
    largest = 2 * schedule.batch_size * max(run.network.encoder_units)
    dropout = Dropout(run.network.dropout, largest, derive_seed(run.seed, "dropout"), device, dtype)
    optimiser = Adam([*network.parameters(), *objective.parameters()], schedule.weight_decay)
    validation_loss = validator(network, data.validation, dtype) if schedule.select_every else None

    best, lowest = None, math.inf
    for update in range(schedule.updates):
        progress = update / schedule.updates
        set_gradients(network, objective, dropout, batches[update], schedule.batch_size, progress)
        decay = (1 + math.cos(math.pi * progress)) / 2 if schedule.cosine_decay else 1.0
        optimiser.step(schedule.learning_rate * decay)

        done = update + 1
        if done == schedule.updates or (schedule.select_every and done % schedule.select_every == 0):
            loss = validation_loss() if validation_loss else 0.0
            if not math.isfinite(loss):
                raise NotEstimable(f"diverged: the validation loss was not finite at update {done}")
            if loss < lowest:
                best, lowest = Fitted(network.to_weights(), {"update": done}), loss
    assert best is not None
    return best


def set_gradients(
    network: Network,
    objective: Objective,
    dropout: Dropout,
    batch: tuple[Tensor, Tensor, Tensor],
    batch_size: int,
    progress: float,
) -> None:
    """Of the mean squared error or cross-entropy in each labelled domain, plus the objective's own term."""
    features, context, truth = batch
    # One pass over both domains, so that BatchNorm sees the target even when nothing aligns them.
    latent, pullbacks = network.encode(objective.perturb(features), context, dropout)
    outputs, pull_head = network.head.run(latent[: truth.shape[0]])
    if outputs.shape[1] == 1:
        gradient = pull_head(outputs.sub_(truth).mul_(2 / batch_size))
    else:
        gradient = pull_head(outputs.softmax(dim=1).sub_(truth).mul_(1 / batch_size))
    if latent.shape[0] > batch_size:
        added = objective.latent_gradient(latent.view(2, batch_size, -1), progress).view_as(latent)
        added[: truth.shape[0]].add_(gradient)
        gradient = added
    for pull in reversed(pullbacks):
        gradient = pull(gradient)


def validator(network: Network, rows: Labelled, dtype: torch.dtype) -> Callable[[], float]:
    """A function that gives the mean over cities of each city's mean loss, as the network then stands."""
    truth, weights = _as_outputs(rows.labels, network), rows.city_equal_weights()
    inputs = [_joined([columns], truth.device, dtype) for columns in (rows.features, rows.context)]

    def loss() -> float:
        outputs = network.outputs(*inputs)
        losses = (outputs - truth).square() if outputs.shape[1] == 1 else -truth * outputs.log_softmax(dim=1)
        return float(losses.sum(dim=1).cpu().numpy() @ weights)

    return loss
