"""Loading a pretrained backbone."""

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from streetshift.errors import UserError
from streetshift.lifelong.backbones.base import Backbone, Tail
from streetshift.lifelong.backbones.dinov2 import Dinov2
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.backbones.resnet import ResNet
from streetshift.lifelong.backbones.swin import Swin

FAMILIES: dict[str, Callable[[Any, int], Backbone]] = {"dinov2": Dinov2, "resnet": ResNet, "swin": Swin}


@lru_cache(maxsize=2)
def load_backbone(name: str, trainable_blocks: int) -> Backbone:
    """A frozen backbone, shared within the process."""
    found = locate(name)
    if found.family not in FAMILIES:
        raise UserError(f"The backbone {name} is a {found.family} model. Use one of: {', '.join(FAMILIES)}.")
    # This import takes seconds, and training on cached tokens never needs it.
    import transformers

    # Otherwise every worker draws a bar, and reports the ImageNet classifier that we leave out.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pretrained = transformers.AutoModel.from_pretrained(found.folder, use_safetensors=True, dtype="float32")
    return FAMILIES[found.family](pretrained, trainable_blocks).eval().requires_grad_(False)


def trainable_tail(name: str, trainable_blocks: int) -> Tail:
    """A private copy of the backbone's last blocks, at their pretrained weights."""
    return copy.deepcopy(load_backbone(name, trainable_blocks).tail()).requires_grad_(True)
