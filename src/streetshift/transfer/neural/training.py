"""The one training loop. A method changes it only through an `Objective`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from streetshift.errors import NotEstimable
from streetshift.runtime.device import autocast, pick_device, pick_dtype
from streetshift.runtime.hashing import derive_seed
from streetshift.transfer.method import FitData, Fitted, Inputs, Labelled, Run
from streetshift.transfer.neural.adam import Adam
from streetshift.transfer.neural.network import Network, in_chunks
from streetshift.transfer.neural.sampling import Dropout, city_balanced_batches


class Objective(nn.Module):
    """Plain supervised training. Any parameters of a subclass are trained but not saved."""

    def perturb(self, features: Tensor) -> Tensor:
        """The source batch as the network will see it."""
        return features

    def alignment(self, latents: Tensor, progress: float) -> Tensor | float:
        """A loss on `latents`, of shape (2, batch, units): the source batch, then the target batch."""
        return 0.0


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


class _Batches:
    """Every batch of one set of rows, drawn before training starts."""

    def __init__(self, rows: Inputs, run: Run, stream: str, device: torch.device) -> None:
        cities = rows.cities if isinstance(rows, Labelled) else np.zeros(len(rows.features), dtype=np.int64)
        shape = (run.schedule.updates, run.schedule.batch_size)
        drawn = city_balanced_batches(cities, shape, derive_seed(run.seed, stream))
        self._drawn = torch.tensor(drawn, device=device)
        columns = [rows.features, rows.context, *([rows.labels] if isinstance(rows, Labelled) else [])]
        self._columns = [torch.tensor(column, device=device) for column in columns]

    def __getitem__(self, update: int) -> list[Tensor]:
        """Features, context and, if the rows have them, labels."""
        drawn = self._drawn[update]
        return [column.index_select(0, drawn) for column in self._columns]


def _train(network: Network, objective: Objective, data: FitData, run: Run, device: torch.device) -> Fitted:
    schedule = run.schedule
    source = _Batches(data.train, run, "source", device)
    target = _Batches(data.target, run, "target", device) if data.target else None
    largest = 2 * schedule.batch_size * max(run.network.encoder_units)
    dtype = pick_dtype(device, run.precision)
    drop = Dropout(run.network.dropout, largest, derive_seed(run.seed, "dropout"), device, dtype)
    precision = autocast(device, run.precision)
    parameters = [p for module in (network, objective) for p in module.parameters() if p.numel()]
    optimiser = Adam(parameters, schedule.weight_decay)

    best, lowest = None, math.inf
    for update in range(schedule.updates):
        progress = update / schedule.updates
        with precision:
            loss = _batch_loss(
                network, objective, drop, source[update], target[update] if target else None, progress
            )
        decay = (1 + math.cos(math.pi * progress)) / 2 if schedule.cosine_decay else 1.0
        optimiser.step(loss, schedule.learning_rate * decay)

        done = update + 1
        if done == schedule.updates or (schedule.select_every and done % schedule.select_every == 0):
            score = validation_loss(network, data.validation, device) if schedule.select_every else 0.0
            if not math.isfinite(score + loss.item()):
                raise NotEstimable(f"diverged: the loss was not finite at update {done}")
            if score < lowest:
                best, lowest = Fitted(network.to_weights(), {"update": done}), score
    assert best is not None
    return best


def _batch_loss(
    network: Network,
    objective: Objective,
    drop: Dropout,
    source: list[Tensor],
    target: list[Tensor] | None,
    progress: float,
) -> Tensor:
    features, context, labels = objective.perturb(source[0]), source[1], source[2]
    if target is None:
        return network.loss(network.encode(features, context, drop), labels)
    # One pass over both domains, so that BatchNorm sees the target even when nothing aligns them.
    latent = network.encode(torch.cat([features, target[0]]), torch.cat([context, target[1]]), drop)
    latents = latent.view(2, len(labels), -1)
    loss = network.loss(latents[0], labels) + objective.alignment(latents, progress)
    return loss + network.loss(latents[1], target[2]) if len(target) > 2 else loss


@torch.no_grad()
def validation_loss(network: Network, rows: Labelled, device: torch.device) -> float:
    """The mean over cities of each city's mean loss."""
    chunks = in_chunks([rows.features, rows.context, rows.labels], device)
    losses = [network.loss(network.encode(x, context), labels, "none") for x, context, labels in chunks]
    return float(torch.cat(losses).cpu().numpy() @ rows.city_equal_weights())
