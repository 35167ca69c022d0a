"""What HVSP-LL's anchors respond to, and what they say about one photo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streetshift.lifelong.backbones.dinov2 import patch_tokens
from streetshift.lifelong.examples import Photo
from streetshift.lifelong.pivoting import PivotingHead


@dataclass(frozen=True)
class Patch:
    photo: Photo
    # Counted row by row over the photo's grid.
    position: int


class Explainer:
    def __init__(self, head: PivotingHead) -> None:
        self.head = head
        self.folded = head.folded().detach()

    def assignments(self, photo: Photo) -> dict[str, Tensor]:
        """For each tier, anchors x patches."""
        patches = [patch_tokens(photo.features["tokens"])]
        tiers = self.head.by_tier(self.head.assign(patches, self.folded))
        return {tier: assignment[0] for tier, assignment in tiers.items()}

    def top_patches(self, photos: Sequence[Photo], count: int) -> dict[str, list[list[Patch]]]:
        """For each tier and anchor, its strongest patches. One a photo, so that they show variety."""
        peaks = [{tier: x.max(dim=1) for tier, x in self.assignments(photo).items()} for photo in photos]
        top = {}
        for tier in self.head.sizes:
            strengths = torch.stack([peak[tier].values for peak in peaks], dim=1)
            leaders = strengths.argsort(dim=1, descending=True, stable=True)[:, :count].tolist()
            top[tier] = [
                [Patch(photos[row], int(peaks[row][tier].indices[anchor])) for row in rows]
                for anchor, rows in enumerate(leaders)
            ]
        return top

    def labels(
        self, tier: str, examples: Mapping[str, Sequence[Photo]], background: Sequence[Photo]
    ) -> list[str]:
        """Anchors are unsupervised, and so only numbered unless the user gave examples for a name.

        A name goes to the anchor whose share in its examples most exceeds its share in `background`.
        """
        labels = [f"{tier} {anchor}" for anchor in range(1, self.head.sizes[tier] + 1)]
        for name, photos in examples.items():
            excess = self._mean_shares(tier, photos) - self._mean_shares(tier, background)
            labels[int(excess.argmax())] += f": {name}"
        return labels

    def _mean_shares(self, tier: str, photos: Sequence[Photo]) -> Tensor:
        return torch.stack([self.assignments(photo)[tier].mean(dim=1) for photo in photos]).mean(dim=0)
