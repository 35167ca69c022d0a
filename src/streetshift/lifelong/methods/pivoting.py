"""Stratified visual-semantic pivoting: equations 2 and 3 of the paper, and the anchors' start.

The head does so little with a patch that fetching it is the main cost. So a CPU takes a few photos at a
time, which stay in its cache, and takes them again for the gradient rather than keep a copy of the batch.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetshift.errors import UserError
from streetshift.vision import onednn

_PHOTOS_AT_A_TIME_ON_CPU = 8
# At the start, a patch's logits over a tier's anchors have this standard deviation: enough for
# its own cluster to lead clearly, and little enough that the softmax still passes gradients.
_STARTING_LOGIT_SPREAD = 2.0


def patch_product(vectors: Tensor, patches: Sequence[Tensor]) -> Tensor:
    """Vectors x photos x patches, in autocast's precision. The photos have one shape, and get no gradient."""
    device = vectors.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    with torch.autocast(device, enabled=False):
        products: Tensor = _Product.apply(vectors.float(), patches, dtype)  # type: ignore[no-untyped-call]
    return products.view(len(vectors), len(patches), -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, patches: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        context.patches, context.dtype, cast = patches, dtype, vectors.to(dtype)
        return torch.cat([onednn.linear(cast, part) for part in _parts(patches, dtype)], dim=1).float()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        total, start = gradient.new_zeros(len(gradient), context.patches[0].shape[1]), 0
        for part in _parts(context.patches, context.dtype):
            total += onednn.linear(gradient[:, start : start + len(part)].contiguous(), part.T)
            start += len(part)
        return total, None, None


def _parts(patches: Sequence[Tensor], dtype: torch.dtype) -> Iterator[Tensor]:
    size = _PHOTOS_AT_A_TIME_ON_CPU if patches[0].is_cpu else len(patches)
    for start in range(0, len(patches), size):
        part = torch.cat(list(patches[start : start + size]))
        # A CPU converts between the two 16-bit types three times as fast by way of float32.
        yield part if part.dtype == dtype else part.float().to(dtype)


class Tier(nn.Module):
    """One bank of anchors with its query, key and value projections."""

    def __init__(self, anchors: int, width: int) -> None:
        super().__init__()
        self.anchors = nn.Parameter(torch.randn(anchors, width))
        self.query = nn.Parameter(torch.eye(width))
        self.key = nn.Parameter(torch.eye(width))
        self.value = nn.Linear(width, width, bias=False)

    def folded(self) -> Tensor:
        """Anchors x width, such that a patch's logits in equation 2 are one product with it."""
        return self.anchors @ self.key.T @ self.query / math.sqrt(self.query.shape[0])

    @torch.no_grad()
    def start_from(self, patches: Tensor, seed: int) -> None:
        """Put the anchors at the k-means centres of `patches`, by direction."""
        # Imported here because only the first city needs it, and scoring photos never does.
        from sklearn.cluster import KMeans

        count, width = self.anchors.shape
        if len(patches) < count:
            raise UserError(
                f"{len(patches)} patches cannot place {count} anchors. "
                "Raise lifelong.method.hvsp_ll.anchor_share."
            )
        directions = functional.normalize(patches, dim=1).cpu().numpy()
        centres = KMeans(count, n_init=1, random_state=seed).fit(directions).cluster_centers_
        # With equal lengths, the largest dot product picks the nearest centre by angle. Anchors as long as
        # tokens would make the projections small beside Adam's steps, which then starve most anchors.
        self.anchors.copy_(functional.normalize(torch.from_numpy(centres)))
        spread = (patches @ self.anchors.T / math.sqrt(width)).std(dim=1).mean()
        identity = torch.eye(width, device=patches.device)
        self.query.copy_(identity * (_STARTING_LOGIT_SPREAD / spread).sqrt())
        self.key.copy_(self.query)


class PivotingHead(nn.Module):
    """Patch tokens to the concatenated tier representations.

    The equations as written project every patch three times. Folding the projections into the
    anchors, and averaging assignments before the value projection, gives the same function and
    gradients from one thin matrix product.
    """

    def __init__(self, anchors_by_tier: Mapping[str, int], width: int) -> None:
        super().__init__()
        self.sizes = dict(anchors_by_tier)
        self.tiers = {name: Tier(count, width) for name, count in self.sizes.items()}
        for name, tier in self.tiers.items():
            self.add_module(name, tier)

    def folded(self) -> Tensor:
        return torch.cat([tier.folded() for tier in self.tiers.values()])

    def assign(self, patches: Sequence[Tensor], folded: Tensor) -> Tensor:
        """Equation 2 for all tiers: photos x anchors x patches, summing to one in each tier."""
        # Anchors go first because a softmax along a short last axis vectorises badly.
        logits = torch.split(patch_product(folded, patches), list(self.sizes.values()))
        return torch.cat([tier.softmax(dim=0) for tier in logits]).transpose(0, 1)

    def by_tier(self, values: Tensor) -> dict[str, Tensor]:
        """Split a tensor whose second axis runs over all anchors."""
        return dict(zip(self.sizes, torch.split(values, list(self.sizes.values()), dim=1), strict=True))

    def forward(self, shares: Tensor) -> Tensor:
        """Equation 3, from each photo's assignments averaged over its patches."""
        parts = zip(self.by_tier(shares).values(), self.tiers.values(), strict=True)
        return torch.cat([share @ tier.value(tier.anchors) for share, tier in parts], dim=1)
