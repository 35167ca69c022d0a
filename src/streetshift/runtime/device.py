"""The device and precision that work runs in, and getting tensors there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import RLock

import torch
from torch import Tensor

from streetshift.errors import UserError
from streetshift.settings.compute import Precision

_random_state = RLock()


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"compute.device is {name}, but PyTorch finds no such GPU. Set it to auto or cpu.")
    return device


def pick_dtype(device: torch.device, precision: Precision) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware computes in it: emulated, it is slower than float32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """Weights are cast at every use: autocast's cache would keep a copy after the weight has changed."""
    reduced = pick_dtype(device, precision) == torch.bfloat16
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=reduced, cache_enabled=False)


def arithmetic(device: str, precision: Precision) -> str:
    """Such as `bfloat16 on cpu`. Which of several GPUs does the work is no part of it."""
    chosen = pick_device(device)
    return f"{str(pick_dtype(chosen, precision)).removeprefix('torch.')} on {chosen.type}"


# For the network, its activations, and the other fits on the same GPU.
_SHARE_LEFT_FREE = 0.5


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """The block draws from `seed`, on the CPU and on `device`. The caller's random state is put back.

    That state is the whole process's, so threads take turns.
    """
    gpus = [device] if device and device.type == "cuda" else []
    with _random_state, torch.random.fork_rng(devices=gpus):
        # Not torch.manual_seed, which would reach every GPU.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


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
