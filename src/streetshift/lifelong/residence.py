"""Getting features to the device that trains, and keeping them there while it has room."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

# For the network, its activations, and the other fits on the same GPU.
_SHARE_LEFT_FREE = 0.5


def send(values: Tensor, device: torch.device) -> Tensor:
    """From pinned memory the copy waits for nothing, so the next batch is read while the GPU still works."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def has_room(device: torch.device) -> bool:
    """Asked again for every photo, so that fits which share a GPU stop filling it together."""
    free, total = torch.cuda.mem_get_info(device)
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free + reusable > _SHARE_LEFT_FREE * total


class Resident(Mapping[str, Tensor]):
    """A photo's features. A field moves to the device when it is first used, if there is room."""

    def __init__(self, features: Mapping[str, Tensor], device: torch.device) -> None:
        self._features, self._device = features, device
        self._placed: dict[str, Tensor] = {}

    def __getitem__(self, field: str) -> Tensor:
        if field not in self._placed:
            values = self._features[field]
            self._placed[field] = send(values, self._device) if has_room(self._device) else values
        return self._placed[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)
