"""The device and precision that a fit runs in."""

import torch

from streetshift.errors import UserError
from streetshift.settings.compute import Precision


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
