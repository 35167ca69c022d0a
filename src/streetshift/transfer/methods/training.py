"""The one training loop. A method changes it only through an `Objective`."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from streetshift.errors import NotEstimable, UserError
from streetshift.runtime.device import autocast, pick_device, pick_dtype, seeded
from streetshift.runtime.hashing import derive_seed
from streetshift.settings.base import Section
from streetshift.transfer.methods.base import (
    Access,
    FitData,
    Fitted,
    Labelled,
    Matrix,
    Method,
    NoOptions,
    Run,
)
from streetshift.transfer.methods.network import Dropout, Network, initial_weights, predict

Options = TypeVar("Options")

# The defaults of torch.optim.Adam, fused.
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


@dataclass(frozen=True)
class Batch:
    """One update, as a loss sees it. A latent is the encoder's output: batch x units, in float32."""

    latents: tuple[Tensor, ...]
    # The source rows' class indices, or their standardised values.
    labels: Tensor
    # From a latent to logits, or to one column of standardised values.
    head: Callable[[Tensor], Tensor]
    # The share of the updates that are done.
    progress: float

    @property
    def source(self) -> Tensor:
        return self.latents[0]

    @property
    def target(self) -> Tensor:
        if len(self.latents) < 2:
            raise UserError("A loss can read batch.target only if its method has Access.POOL or more.")
        return self.latents[1]


class Objective(nn.Module, Generic[Options]):
    """What a method adds to supervised training. Layers of its own are trained, but not saved."""

    def __init__(self, options: Options, latent_units: int) -> None:
        super().__init__()
        self.options = options

    def perturb(self, features: Tensor) -> Tensor:
        """The standardised features as the network will see them."""
        return features

    def loss(self, batch: Batch) -> Tensor:
        """One number, which is added to the task's loss. It runs under `torch.autocast`."""
        raise NotImplementedError


def network_method(
    access: Access, objective: type[Objective[Any]] = Objective, options: type[Section] = NoOptions
) -> Method:
    """The protocol's network, trained with `objective`."""
    return Method(
        access, lambda data, chosen, run: fit_network(data, run, objective, chosen), predict, options
    )


def fit_network(
    data: FitData, run: Run, objective: type[Objective[Any]] = Objective, options: object = None
) -> Fitted:
    """Train a new network, or go on from `data.parent`.

    One seed gives every method the same initial weights and source batches, so their results pair.
    """
    device = pick_device(run.device)
    with seeded(run.seed, device), _flushing_subnormals(), torch.enable_grad():
        network = Network(data.parent or initial_weights(data, run.network), device)
        added = objective(options, run.network.encoder_units[-1]).to(device)
        return _train(network, added, data, run, device)


def _train(
    network: Network, objective: Objective[Any], data: FitData, run: Run, device: torch.device
) -> Fitted:
    schedule, dtype, size = run.schedule, pick_dtype(device, run.precision), run.schedule.batch_size
    largest = 2 * size * max(run.network.encoder_units)
    dropout = Dropout(run.network.dropout, largest, derive_seed(run.seed, "dropout"), device, dtype)
    descend = _adam([*network.parameters(), *objective.parameters()], schedule.weight_decay)
    validation_loss = validator(network, data.validation, dtype) if schedule.select_every else None
    adds_loss, precision = type(objective).loss is not Objective.loss, autocast(device, run.precision)

    best, lowest = None, math.inf
    for update, (features, context, labels) in enumerate(_batches(data, run, network, dtype)):
        progress = update / schedule.updates
        # One pass over both domains, so that BatchNorm sees the target even when nothing aligns them.
        latent = network.encode(objective.perturb(features), context, dropout)
        latents = torch.split(latent, size)
        # A labelled target weighs as much as the source.
        labelled = latent if len(labels) == len(latent) else latents[0]
        loss = _task_losses(network.head(labelled), labels).sum() / size
        if adds_loss:
            batch = Batch(tuple(part.float() for part in latents), labels[:size], network.head, progress)
            with precision:
                loss = loss + _own_loss(objective, batch)
        decay = (1 + math.cos(math.pi * progress)) / 2 if schedule.cosine_decay else 1.0
        descend(loss, schedule.learning_rate * decay)

        done = update + 1
        if done == schedule.updates or (schedule.select_every and done % schedule.select_every == 0):
            held_out = validation_loss() if validation_loss else 0.0
            if not math.isfinite(held_out):
                raise NotEstimable(f"diverged: the validation loss was not finite at update {done}")
            if held_out < lowest:
                best, lowest = Fitted(network.weights(), {"update": done}), held_out
    assert best is not None
    return best


def _task_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    """Each row's squared error or cross-entropy."""
    if outputs.shape[1] == 1:
        return functional.mse_loss(outputs.squeeze(1), labels, reduction="none")
    return functional.cross_entropy(outputs, labels, reduction="none")


def _own_loss(objective: Objective[Any], batch: Batch) -> Tensor:
    """A number without a gradient would leave the method as direct transfer, under another name."""
    loss = objective.loss(batch)
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise UserError(
            f"{type(objective).__name__}.loss must return one number, as a tensor that is computed from the "
            "batch and keeps its gradient. To switch it off for some updates, multiply it by 0."
        )
    return loss


def _adam(parameters: Iterable[Tensor], weight_decay: float) -> Callable[[Tensor, float], None]:
    """A function that takes one step of Adam on a loss, at a learning rate.

    The class `torch.optim.Adam` calls the same `adam`, but first imports PyTorch's compiler, which takes
    about as long as a short fit.
    """
    states = {
        each: (torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(())) for each in parameters
    }

    def descend(loss: Tensor, rate: float) -> None:
        torch.autograd.backward(loss)
        reached = ((each, each.grad, *state) for each, state in states.items() if each.grad is not None)
        moved, gradients, means, squares, steps = map(list, zip(*reached, strict=True))
        with torch.no_grad():
            adam(moved, gradients, means, squares, [], steps, lr=rate, weight_decay=weight_decay, **_ADAM)
        for each in moved:
            each.grad = None

    return descend


def validator(network: Network, rows: Labelled, dtype: torch.dtype) -> Callable[[], float]:
    """A function that gives the mean over cities of each city's mean loss, as the network then stands."""
    labels, weights = _standardised(rows.labels, network), rows.city_equal_weights()
    inputs = [_joined([columns], labels.device, dtype) for columns in (rows.features, rows.context)]
    return lambda: float(_task_losses(network.outputs(*inputs), labels).cpu().numpy() @ weights)


def _batches(
    data: FitData, run: Run, network: Network, dtype: torch.dtype
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Features, context and labels: source rows, then as many of any target's, which may lack labels."""
    parts = [data.train, *([data.target] if data.target else [])]
    labelled = [rows.labels for rows in parts if isinstance(rows, Labelled)]
    shape = (run.schedule.updates, run.schedule.batch_size)
    drawn = [city_balanced_batches(data.train.cities, shape, derive_seed(run.seed, "source"))]
    if data.target:
        generator = np.random.default_rng(derive_seed(run.seed, "target"))
        drawn.append(len(data.train.labels) + generator.integers(len(data.target.features), size=shape))
    labels = _standardised(np.concatenate(labelled), network)
    features = _joined([rows.features for rows in parts], labels.device, dtype)
    context = _joined([rows.context for rows in parts], labels.device, dtype)
    for rows in torch.tensor(np.hstack(drawn), device=labels.device):
        yield (
            features.index_select(0, rows),
            context.index_select(0, rows) if context.shape[1] else context,
            labels.index_select(0, rows[: len(labelled) * run.schedule.batch_size]),
        )


def city_balanced_batches(cities: NDArray[np.int64], shape: tuple[int, int], seed: int) -> NDArray[np.int64]:
    """Row indices drawn with replacement: first a city, each equally likely, then one of its rows."""
    generator = np.random.default_rng(seed)
    sizes = np.bincount(cities)
    drawn = generator.integers(len(sizes), size=shape)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(cities, kind="stable")[starts[drawn] + generator.integers(sizes[drawn])]


def _joined(parts: list[Matrix], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(np.concatenate(parts)).to(device, dtype)


def _standardised(labels: NDArray[Any], network: Network) -> Tensor:
    """Class indices stay as they are."""
    mean, scale = network.tensors["label_mean"], network.tensors["label_scale"]
    values = torch.tensor(labels, device=mean.device)
    return (values.float() - mean) / scale if values.is_floating_point() else values.long()


@contextmanager
def _flushing_subnormals() -> Iterator[None]:
    """Weight decay drives unused weights into the subnormal range, where some processors crawl."""
    # PyTorch cannot say how this is set, but the arithmetic shows it.
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)
