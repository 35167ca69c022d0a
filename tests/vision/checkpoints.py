"""A tiny checkpoint with random weights of each family of vision transformer, saved as the real ones are."""

import json
from typing import NamedTuple

import torch

SIDE, PATCH, WIDTH = 32, 8, 32
_BLOCKS = {"hidden_size": WIDTH, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
_VISION = _BLOCKS | {"image_size": SIDE, "patch_size": PATCH}
_TOWERS = {"vision_config": _VISION, "text_config": _BLOCKS | {"vocab_size": 50}}
_SQUASH = {"size": {"height": SIDE, "width": SIDE}}
_CROP = {"size": {"shortest_edge": SIDE}, "crop_size": _SQUASH["size"], "do_center_crop": True}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Family(NamedTuple):
    model: str
    config: dict
    processor: str
    processing: dict
    # Tokens before the patches.
    leading: int


FAMILIES = {
    "siglip": Family("SiglipModel", _TOWERS, "Siglip", _SQUASH, 0),
    "siglip_tower": Family("SiglipVisionModel", _VISION, "Siglip", _SQUASH | {"resample": 2}, 0),
    "naflex": Family(
        "Siglip2Model",
        _TOWERS | {"vision_config": _BLOCKS | {"num_patches": 16, "patch_size": PATCH}},
        "Siglip2",
        {"patch_size": PATCH, "max_num_patches": 16},
        0,
    ),
    "clip": Family("CLIPModel", _TOWERS, "CLIP", _CROP, 1),
    "clip_tower": Family("CLIPVisionModelWithProjection", _VISION, "CLIP", _CROP, 1),
    "vit": Family("ViTForImageClassification", _VISION, "ViT", _SQUASH, 1),
    "deit": Family("DeiTModel", _VISION, "DeiT", _CROP, 2),
    "beit": Family("BeitModel", _VISION | {"use_relative_position_bias": True}, "Beit", _SQUASH, 1),
    "mae": Family("ViTMAEModel", _VISION, "ViT", _SQUASH | _IMAGENET, 1),
    "ijepa": Family("IJepaModel", _VISION, "ViT", _SQUASH | {"do_normalize": False}, 0),
    "registers": Family(
        "Dinov2WithRegistersModel", _VISION | {"num_register_tokens": 4}, "Bit", _CROP | _IMAGENET, 5
    ),
    # DINOv3's own processor needs torchvision. It takes the same settings as ViT's.
    "dinov3": Family(
        "DINOv3ViTModel",
        _VISION | {"num_register_tokens": 4, "use_gated_mlp": True},
        "ViT",
        _SQUASH | _IMAGENET,
        5,
    ),
}


def make(name, folder, **saving):
    """Returns the model and its image processor, as they were before being saved."""
    import transformers as hf

    family = FAMILIES[name]
    kind = getattr(hf, family.model)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind(kind.config_class(**family.config)).eval().requires_grad_(False)
        # As made, biases and some positions are 0, which would hide a weight that was not loaded.
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    processor = getattr(hf, f"{family.processor}ImageProcessorPil")(**family.processing)
    model.save_pretrained(folder, **saving)
    processor.save_pretrained(folder)
    return model, processor


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
