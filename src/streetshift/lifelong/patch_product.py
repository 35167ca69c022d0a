"""The product of a few vectors with every patch of a batch, which is nearly all of HVSP-LL's arithmetic.

It does so little with a patch that fetching it is the main cost. So a CPU takes a few photos at a time,
which stay in its cache, and takes them again for the gradient rather than keep a copy of the batch.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from streetshift.lifelong import onednn

_PHOTOS_AT_A_TIME_ON_CPU = 8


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
