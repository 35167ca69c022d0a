"""The one training loop and its losses. A method changes it through `begin`, `loss` and `finish`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR

from streetshift.lifelong.data.examples import Examples, Turn
from streetshift.lifelong.methods.base import Learner, Options, Recipe
from streetshift.lifelong.methods.buffers import cut_tails
from streetshift.lifelong.methods.networks import Network, Regressor
from streetshift.runtime.device import send
from streetshift.vision.tokens import Photo

_EPSILON = 1e-8
# With normal errors of standard deviation s, a photo whose score leads by d has the higher label with
# probability Phi(d / (s * sqrt 2)). The logistic curve nearest to that is sigmoid(d / (0.83 * s)).
_TEMPERATURE_A_DEVIATION = 0.83
_MOST_WARMUP_SHARE = 0.3


def squared_error(scores: Tensor, labels: Tensor) -> Tensor:
    """Mean over the labels that are present."""
    present = ~labels.isnan()
    errors = (scores - labels.nan_to_num()) * present
    return errors.square().sum() / present.sum().clamp(min=1)


def ranking_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Logistic loss over the pairs with distinct labels, averaged in and then over dimensions.

    Its temperature follows the size of the errors, so that it is least where the squared error is: on the
    labels' scale. Multiplying by the temperature keeps the gradient at a tie the same for any size of error.
    """
    temperature = _TEMPERATURE_A_DEVIATION * _deviation(scores.detach() - labels)
    ordered = labels[:, None] > labels[None]  # False wherever either label is NaN.
    losses = temperature * functional.softplus((scores[None] - scores[:, None]) / temperature) * ordered
    pairs = ordered.sum(dim=(0, 1))
    by_dimension = losses.sum(dim=(0, 1)) / pairs.clamp(min=1)
    return by_dimension.sum() / (pairs > 0).sum().clamp(min=1)


def _deviation(errors: Tensor) -> Tensor:
    """Each dimension's sample standard deviation over the errors that are not NaN. It is never 0."""
    squares = (errors - errors.nanmean(dim=0)).square().nansum(dim=0)
    return (squares / ((~errors.isnan()).sum(dim=0) - 1).clamp(min=1) + _EPSILON).sqrt()


def perception_loss(scores: Tensor, labels: Tensor, ranking_weight: float) -> Tensor:
    """Line 6 of Algorithm 1, which every gradient-trained method shares."""
    return squared_error(scores, labels) + ranking_weight * ranking_loss(scores, labels)


def soft_spearman(scores: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """A differentiable Spearman, averaged over dimensions; NaN if no dimension defines one.

    Axes between photos and dimensions are kept, so that all cities take one call.
    `temperature` is in standard deviations of the scores. Towards zero the result is exact.

    The gradient is multiplied by that deviation. A correlation's own grows as the scores draw together, until
    it drowns every other term and the model collapses to a constant.
    """
    present = ~labels.isnan()
    counts = present.sum(dim=0).clamp(min=1)

    def centred(values: Tensor) -> Tensor:
        return (values - (values * present).sum(dim=0) / counts) * present

    spread = (centred(scores).square().sum(dim=0) / counts + _EPSILON).sqrt()
    standard = scores / (temperature * spread)
    standard = standard.detach() + spread.detach() * (standard - standard.detach())
    above = torch.sigmoid(standard[:, None] - standard[None])
    score_ranks = centred((above * present[None]).sum(dim=1))
    label_ranks = centred((labels[:, None] - labels[None]).nan_to_num().sign().sum(dim=1))
    norms = (score_ranks.square().sum(dim=0) * label_ranks.square().sum(dim=0) + _EPSILON).sqrt()
    correlations = (score_ranks * label_ranks).sum(dim=0) / norms
    # An undefined correlation is 0 here. Dividing it by a count of 0 would make every gradient NaN.
    defined = label_ranks.any(dim=0).sum(dim=-1)
    return (correlations.sum(dim=-1) / defined.clamp(min=1)).where(defined > 0, torch.nan)


def rate_factor(step: int, steps: int, warmup_steps: int) -> float:
    """A linear rise to the set learning rate, then cosine annealing.

    A fresh Adam moves every weight by the full rate, which can undo the earlier cities in a few steps.
    """
    rising = min(warmup_steps, int(_MOST_WARMUP_SHARE * steps))
    if step < rising:
        return (step + 1) / (rising + 1)
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


class GradientLearner(Learner[Options]):
    network: Network

    def __init__(self, recipe: Recipe[Options], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.loop = recipe.training
        # Validation photos are kept out of the buffer's budget, not on top of it.
        share = self.loop.buffer.validation_share if self.loop.keep_epoch == "best" else 0
        self.validation_size = int(self.buffer_size * share)
        self.rehearsal_size = self.buffer_size - self.validation_size

    def regressor(self, width: int) -> Regressor:
        return Regressor(width, self.loop.hidden, self.dimensions, self.loop.dropout)

    def begin(self, turn: Turn) -> Examples:
        """Prepare for a city, new or known, and return the examples that an epoch runs over."""
        return turn.train

    def begin_epoch(self) -> None:
        """Called before each pass over the examples."""

    def loss(self, batch: Examples) -> Tensor:
        return self.fit_loss(self.network(batch.photos), batch)

    def finish(self, turn: Turn) -> None:
        """The last look at a city, with the kept epoch's weights in place."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.network.parameters())}]

    def fit_loss(self, logits: Tensor, batch: Examples) -> Tensor:
        return perception_loss(logits.sigmoid(), send(batch.labels, logits.device), self.loop.ranking_weight)

    def learn(self, turn: Turn) -> None:
        if (device := self.network.device).type != "cpu":
            self.rehearsal, self.validation, train, validation = (
                examples.resident_on(device)
                for examples in (self.rehearsal, self.validation, turn.train, turn.validation)
            )
            turn = Turn(turn.city, train, validation)
        validation = self.validation + turn.validation.sample(len(turn.validation))
        self._optimise(self.begin(turn), validation)
        self.finish(turn)
        self.validation = cut_tails(validation, self.validation_size)

    def predict(self, photos: Sequence[Photo]) -> Tensor:
        return self.infer(self.network, photos).sigmoid()

    @torch.no_grad()
    def infer(self, function: Callable[[Sequence[Photo]], Tensor], photos: Sequence[Photo]) -> Tensor:
        """Apply a part of the network to any number of photos, without dropout or gradients."""
        self.eval()
        size = self.loop.batch_size
        parts = [function(photos[start : start + size]) for start in range(0, len(photos), size)]
        outputs = torch.cat(parts).float().cpu()
        # Finite weights can still overflow, and a sigmoid would turn that into an ordinary score.
        self.require_finite([outputs])
        return outputs

    def with_outputs_recorded(self, buffer: Examples) -> Examples:
        """Record the present outputs of newly admitted photos. Earlier records are never revised."""
        recorded = buffer.recorded.clone()
        if new := recorded[:, 0].isnan().nonzero().flatten().tolist():
            recorded[new] = self.infer(self.network, buffer[new].photos)
        return buffer.with_recorded(recorded)

    def _optimise(self, examples: Examples, validation: Examples) -> None:
        loop = self.loop
        optimiser = self.optimiser()
        steps = loop.epochs * math.ceil(len(examples) / loop.batch_size)
        schedule = LambdaLR(optimiser, lambda step: rate_factor(step, steps, loop.warmup_steps))
        choosing = loop.keep_epoch == "best" and loop.epochs > 1 and len(validation) > 0
        best_loss, best_weights = math.inf, None
        for _ in range(loop.epochs):
            self.begin_epoch()
            self.train()
            for batch in examples.shuffled_batches(loop.batch_size):
                self.step(batch, optimiser)
                schedule.step()
            self.require_finite(self.network.parameters())
            if choosing and (loss := self._validation_loss(validation)) < best_loss:
                best_loss = loss
                best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
        if best_weights is not None:
            self.network.load_state_dict(best_weights)

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            self.parameter_groups(), self.loop.learning_rate, weight_decay=self.loop.weight_decay, fused=True
        )

    def step(self, batch: Examples, optimiser: torch.optim.Optimizer) -> None:
        optimiser.zero_grad()
        loss = self.loss(batch)
        with torch.autocast(loss.device.type, enabled=False):
            torch.autograd.backward(loss)
            optimiser.step()

    def _validation_loss(self, validation: Examples) -> float:
        """Every city counts equally. A loss, since a Spearman on a few kept photos is mostly noise."""
        logits = self.infer(self.network, validation.photos)
        cities = validation.rows_by_city().values()
        return sum(float(self.fit_loss(logits[rows], validation[rows])) for rows in cities) / len(cities)
