"""Loading a pretrained backbone."""

import copy
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import SafetensorError

from streetshift.errors import UserError
from streetshift.vision.backbones.base import Backbone, Tail
from streetshift.vision.backbones.dinov2 import Dinov2
from streetshift.vision.backbones.locate import locate
from streetshift.vision.backbones.resnet import ResNet
from streetshift.vision.backbones.swin import Swin

FAMILIES: dict[str, Callable[[Path, int], Backbone]] = {"dinov2": Dinov2, "resnet": ResNet, "swin": Swin}


def _read(name: str, trainable_blocks: int) -> Backbone:
    found = locate(name)
    if found.family not in FAMILIES:
        raise UserError(f"The backbone {name} is a {found.family} model. Use one of: {', '.join(FAMILIES)}.")
    try:
        return FAMILIES[found.family](found.folder, trainable_blocks).eval().requires_grad_(False)
    except (SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"The backbone in {found.folder} is damaged or unusual: {error!r}.") from error


@lru_cache(maxsize=2)
def load_backbone(name: str, trainable_blocks: int) -> Backbone:
    """A frozen backbone that gradients can pass through, shared within the process."""
    return _read(name, trainable_blocks)


@lru_cache(maxsize=1)
def inference_backbone(
    name: str, trainable_blocks: int, device: torch.device, dtype: torch.dtype
) -> Backbone:
    """A backbone that only embeds, shared within the process."""
    return _read(name, trainable_blocks).for_inference(device, dtype)


def trainable_tail(name: str, trainable_blocks: int) -> Tail:
    """A private copy of the backbone's last blocks, at their pretrained weights."""
    return copy.deepcopy(load_backbone(name, trainable_blocks).tail()).requires_grad_(True)
