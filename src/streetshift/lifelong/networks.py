"""Networks from embedded photos to one pre-sigmoid output a dimension."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from streetshift.lifelong.backbones.base import Tail
from streetshift.lifelong.backbones.dinov2 import patch_tokens
from streetshift.lifelong.examples import Photo, stack_features
from streetshift.lifelong.pivoting import PivotingHead
from streetshift.lifelong.residence import send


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

    photos_at_a_time_on_cpu: ClassVar[int | None] = None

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
        """The frozen DINOv2's class token and mean patch token: photos x 2 x width."""
        pooled = [photo.features["summary"][-1] for photo in photos]
        return stack_features(pooled, self.device)

    def over_tokens(self, photos: Sequence[Photo], encode: Callable[[Tensor, list[int]], Tensor]) -> Tensor:
        """Call `encode(tokens, rows)` on groups of equally shaped photos; keep the order."""
        tokens = [photo.features["tokens"] for photo in photos]
        by_shape: dict[torch.Size, list[int]] = {}
        for row, values in enumerate(tokens):
            by_shape.setdefault(values.shape, []).append(row)
        size = (self.photos_at_a_time_on_cpu if self.device.type == "cpu" else None) or len(photos)
        groups = [rows[i : i + size] for rows in by_shape.values() for i in range(0, len(rows), size)]
        encoded = [
            encode(stack_features((tokens[row] for row in rows), self.device), rows) for rows in groups
        ]
        order = torch.tensor([row for rows in groups for row in rows]).argsort()
        return torch.cat(encoded)[send(order, self.device)]


class FrozenNetwork(Network):
    """A head on the frozen DINOv2's pooled features."""

    def features(self, photos: Sequence[Photo]) -> Tensor:
        return self.summaries(photos).flatten(1)


class TunedNetwork(Network):
    """A head on a backbone whose last blocks train with it."""

    def __init__(self, tail: Tail, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.tail = tail

    def features(self, photos: Sequence[Photo]) -> Tensor:
        return self.over_tokens(photos, lambda tokens, _: self.tail(tokens))


class PivotingNetwork(Network):
    """HVSP-LL's network: the pivoting head on the frozen DINOv2's patch tokens."""

    # The head does so little with a token that fetching it is the main cost. A few stay in the CPU's cache.
    photos_at_a_time_on_cpu = 4

    def __init__(self, head: PivotingHead, regressor: Regressor) -> None:
        super().__init__(regressor)
        self.head = head

    def shares(self, photos: Sequence[Photo]) -> Tensor:
        """Photos x anchors: the assignments of equation 2, averaged over patches."""
        folded = self.head.folded()
        # Dropping the class token after the product saves a copy of all the patches.
        return self.over_tokens(
            photos, lambda tokens, _: patch_tokens(self.head.assign(tokens, folded).mT).mean(dim=1)
        )

    def features(self, photos: Sequence[Photo]) -> Tensor:
        representations: Tensor = self.head(self.shares(photos))
        return representations
