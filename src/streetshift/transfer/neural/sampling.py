"""The randomness of training: batches and dropout masks."""

import random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def city_balanced_batches(cities: NDArray[np.int64], shape: tuple[int, int], seed: int) -> NDArray[np.int64]:
    """Row indices drawn with replacement: first a city, each equally likely, then one of its rows."""
    generator = np.random.default_rng(seed)
    sizes = np.bincount(cities)
    drawn = generator.integers(len(sizes), size=shape)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(cities, kind="stable")[starts[drawn] + generator.integers(sizes[drawn])]


class Dropout:
    """Each mask is a window, at a random offset, on one long Bernoulli draw.

    Drawing a fresh mask for every layer and update would take a quarter of the training time.
    """

    _OFFSET_BITS = 16

    def __init__(
        self, rate: float, largest: int, seed: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._offsets = random.Random(seed)
        kept = np.random.default_rng(seed).random(largest + 2**self._OFFSET_BITS, dtype=np.float32) >= rate
        self._bank = torch.from_numpy(kept / (1 - rate)).to(device, dtype)
        self.gain = torch.tensor(1 / (1 - rate), device=device)

    def mask(self, shape: torch.Size) -> Tensor:
        """Zero for a dropped unit, and `gain` for a kept one."""
        return self._bank.as_strided(shape, (shape[1], 1), self._offsets.getrandbits(self._OFFSET_BITS))
