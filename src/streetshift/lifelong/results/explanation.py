"""What HVSP-LL's anchors respond to and say about one photo, and pictures of both (the paper's Figure 7)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from streetshift.lifelong.methods.pivoting import PivotingHead
from streetshift.vision.backbones.base import patch_tokens
from streetshift.vision.tokens import Photo

# A patch alone is a few pixels of texture. Its neighbours show what it is part of.
_PATCHES_OF_CONTEXT = 2
_TILE_PIXELS = 70
# Okabe and Ito's palette. No larger one is safe for colour-blind readers, so lesser anchors are grey.
_PALETTE = to_rgba_array(
    ["#E69F00", "#56B4E9", "#009E73", "#F0E442", "#0072B2", "#D55E00", "#CC79A7", "0.5"]
)[:, :3]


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


def draw_photo(
    title: str,
    frame: Image.Image,
    maps: Mapping[str, NDArray[np.float32]],
    labels: Mapping[str, Sequence[str]],
    scores: Mapping[str, tuple[float, float]],
) -> Figure:
    """`maps` holds each tier's anchors x rows x columns; `scores` each dimension's (human, model)."""
    figure = Figure(figsize=(3.6 * (len(maps) + 1), 6.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    pictures, bars = figure.subplots(2, len(maps) + 1, squeeze=False)
    for picture in pictures:
        picture.imshow(frame, extent=(0, frame.width, frame.height, 0))
        picture.set_axis_off()
    places = np.arange(len(scores))
    human, model = zip(*scores.values(), strict=True)
    bars[0].barh(places - 0.2, human, height=0.4, color="0.6", label="human")
    bars[0].barh(places + 0.2, model, height=0.4, color="C0", label="predicted")
    bars[0].set_yticks(places, list(scores), parse_math=False)
    bars[0].set(xlim=(0, 1), xlabel="score")
    bars[0].legend()
    for picture, bar, (tier, assignment) in zip(pictures[1:], bars[1:], maps.items(), strict=True):
        shares = assignment.mean(axis=(1, 2))
        colours = _PALETTE[np.minimum(np.argsort(np.argsort(-shares)), len(_PALETTE) - 1)]
        picture.imshow(
            colours[assignment.argmax(axis=0)], extent=(0, frame.width, frame.height, 0), alpha=0.6
        )
        picture.set_title(f"{tier}: strongest anchor of each patch", fontsize=10)
        bar.barh(range(len(assignment)), shares, color=colours)
        bar.set_yticks(range(len(assignment)), labels[tier], fontsize=8, parse_math=False)
        bar.set_xlabel("share of the photo")
    for bar in bars:
        bar.invert_yaxis()
    return figure


def patch_in_context(frame: Image.Image, row: int, column: int, patch_size: int) -> Image.Image:
    before, after = _PATCHES_OF_CONTEXT, _PATCHES_OF_CONTEXT + 1
    left, top, right, bottom = (
        cell * patch_size for cell in (column - before, row - before, column + after, row + after)
    )
    return frame.crop((left, top, right, bottom)).resize((_TILE_PIXELS, _TILE_PIXELS))


def draw_anchors(title: str, labels: Sequence[str], tiles: Sequence[Sequence[Image.Image]]) -> Figure:
    """One row of tiles an anchor."""
    figure = Figure(figsize=(2 + 0.8 * len(tiles[0]), 0.6 + 0.8 * len(tiles)), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots()
    axes.imshow(np.vstack([np.hstack([np.asarray(tile) for tile in row]) for row in tiles]))
    axes.set_yticks((np.arange(len(tiles)) + 0.5) * _TILE_PIXELS, labels, parse_math=False)
    axes.set_xticks([])
    return figure
