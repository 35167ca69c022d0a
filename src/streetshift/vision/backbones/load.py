"""Loading a pretrained backbone."""

import copy
from collections.abc import Callable
from functools import lru_cache

import torch

from streetshift.vision.backbones.base import Backbone, Tail
from streetshift.vision.backbones.dinov2 import Dinov2
from streetshift.vision.backbones.files import ModelFiles
from streetshift.vision.backbones.hierarchical import ResNet, Swin
from streetshift.vision.backbones.locate import Pretrained, locate
from streetshift.vision.backbones.transformer import Transformer

_FAMILIES: dict[str, Callable[[ModelFiles, int], Backbone]] = {
    "dinov2": Dinov2,
    "resnet": ResNet,
    "swin": Swin,
}


def load_backbone(name: str, trainable_blocks: int) -> Backbone:
    """A frozen backbone that gradients can pass through, shared within the process."""
    return _for_training(locate(name), trainable_blocks)


def inference_backbone(
    name: str, trainable_blocks: int, device: torch.device, dtype: torch.dtype
) -> Backbone:
    """A backbone that only embeds, shared within the process."""
    return _for_inference(locate(name), trainable_blocks, device, dtype)


def trainable_tail(name: str, trainable_blocks: int) -> Tail:
    """A private copy of the backbone's last blocks, at their pretrained weights."""
    return copy.deepcopy(load_backbone(name, trainable_blocks).tail()).requires_grad_(True)


@lru_cache(maxsize=2)
def _for_training(found: Pretrained, trainable_blocks: int) -> Backbone:
    return _read(found, trainable_blocks)


@lru_cache(maxsize=1)
def _for_inference(found: Pretrained, blocks: int, device: torch.device, dtype: torch.dtype) -> Backbone:
    return _read(found, blocks).for_inference(device, dtype)


def _read(found: Pretrained, trainable_blocks: int) -> Backbone:
    with found.files.reading():
        backbone = _FAMILIES.get(found.family, Transformer.load)(found.files, trainable_blocks)
    return backbone.eval().requires_grad_(False)
