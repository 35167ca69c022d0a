"""Networks from embedded photos to one pre-sigmoid output a dimension."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from streetshift.lifelong.methods.pivoting import PivotingHead
from streetshift.runtime.device import send
from streetshift.vision.backbones.base import Tail, patch_tokens
from streetshift.vision.tokens import Photo, stack_features


class Regressor(nn.Module):
    """The projection and light regression head that every gradient-trained method ends in."""

    def __init__(self, width: int, hidden: int, dimensions: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Dropout(dropout)
        )
        self.output = nn.Linear(hidden, dimensions)
        # Start at the middle of the scale: a short budget should not go on undoing a random start.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.project(features).float()
        # bfloat16 has three digits, which would tie many scores.
        with torch.autocast(hidden.device.type, enabled=False):
            logits: Tensor = self.output(hidden)
        return logits


class Network(nn.Module, ABC):
    """An encoder, given by `features`, followed by a regressor."""

    def __init__(self, regressor: Regressor) -> None:
        super().__init__()
        self.regressor = regressor

    @property
    def device(self) -> torch.device:
        return self.regressor.output.weight.device

    @abstractmethod
    def features(self, photos: Sequence[Photo]) -> Tensor:
        """One vector a photo."""

    def forward(self, photos: Sequence[Photo]) -> Tensor:
        logits: Tensor = self.regressor(self.features(photos))
        return logits

    def summaries(self, photos: Sequence[Photo]) -> Tensor:
        """The frozen backbone's token for the whole photo, and its mean patch: photos x 2 x width."""
        return stack_features((photo.features["summary"] for photo in photos), self.device)

    def over_tokens(
        self, photos: Sequence[Photo], encode: Callable[[list[Tensor], list[int]], Tensor]
    ) -> Tensor:
        """Call `encode(tokens, rows)` on each group of equally shaped photos; keep the order."""
        device = self.device
        tokens = [send(photo.features["tokens"], device) for photo in photos]
        groups: dict[torch.Size, list[int]] = {}
        for row, values in enumerate(tokens):
            groups.setdefault(values.shape, []).append(row)
        encoded = [encode([tokens[row] for row in rows], rows) for rows in groups.values()]
        order = torch.tensor([row for rows in groups.values() for row in rows]).argsort()
        return torch.cat(encoded)[send(order, device)]


class FrozenNetwork(Network):
    """A head on the frozen backbone's pooled features."""

    def features(self, photos: Sequence[Photo]) -> Tensor:
        return self.summaries(photos).flatten(1)


class TunedNetwork(Network):
    """A head on a backbone whose last blocks train with it."""

    def __init__(self, tail: Tail, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.tail = tail

    def features(self, photos: Sequence[Photo]) -> Tensor:
        return self.over_tokens(photos, lambda tokens, _: self.tail(stack_features(tokens, self.device)))


class PivotingNetwork(Network):
    """HVSP-LL's network: the pivoting head on the frozen backbone's patch tokens."""

    def __init__(self, head: PivotingHead, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.head = head

    def shares(self, photos: Sequence[Photo]) -> Tensor:
        """Photos x anchors: the assignments of equation 2, averaged over patches."""
        folded = self.head.folded()
        return self.over_tokens(
            photos, lambda tokens, _: self.head.assign(list(map(patch_tokens, tokens)), folded).mean(dim=2)
        )

    def features(self, photos: Sequence[Photo]) -> Tensor:
        representations: Tensor = self.head(self.shares(photos))
        return representations
