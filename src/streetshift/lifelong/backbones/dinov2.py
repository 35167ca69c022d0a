"""DINOv2. Its tokens are the class token followed by the patches, row by row.

It also gives a `summary`, the last class token and mean patch token, and `units`, the last block's hidden
units averaged over the patches.
"""

from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from streetshift.lifelong.backbones.base import Backbone, Tail, cut
from streetshift.lifelong.backbones.dinov2_layers import Block, Scaled, Stem, layer_norm, under
from streetshift.lifelong.backbones.linear import Linear
from streetshift.runtime.files import read_json


def patch_tokens(tokens: Tensor) -> Tensor:
    return tokens[..., 1:, :]


def pool(tokens: Tensor) -> Tensor:
    """The class token and the mean patch token: photos x 2 x width."""
    return torch.stack([tokens[:, 0], patch_tokens(tokens).mean(dim=1)], dim=1)


class Dinov2(Backbone):
    def __init__(self, folder: Path, trainable_blocks: int) -> None:
        super().__init__()
        config = read_json(folder / "config.json")
        if config["hidden_act"] != "gelu":
            raise ValueError(f"its activation is {config['hidden_act']}, and DINOv2's is gelu")
        saved = load_file(folder / "model.safetensors")
        # A model with a classifier keeps its backbone under this name.
        weights = {name.removeprefix("dinov2."): values.float() for name, values in saved.items()}
        self.stem = Stem(under(weights, "embeddings."))
        depths = range(config["num_hidden_layers"])
        blocks = (Block(under(weights, f"encoder.layer.{depth}."), config) for depth in depths)
        frozen, trainable = cut(blocks, trainable_blocks)
        self.frozen = nn.Sequential(*frozen)
        self.trainable = nn.Sequential(*trainable)
        self.norm = layer_norm(weights, "layernorm", config)

    def for_inference(self, device: torch.device, dtype: torch.dtype) -> Self:
        for part in (self.stem, *self.frozen, *self.trainable):
            for name, layer in list(part.named_children()):
                if isinstance(layer, Linear | Scaled):
                    setattr(part, name, layer.frozen(device, dtype))
        return super().for_inference(device, dtype)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        # The states stay in float32 whatever the layers compute in, so that rounding does not pile up.
        state = at_cut = self.stem(pixels)
        blocks: list[Any] = [*self.frozen, *self.trainable]
        for depth, block in enumerate(blocks, start=1):
            state, units = block.with_units(state)
            if depth == len(self.frozen):
                at_cut = state
        normed = self.norm(state)
        return {
            "tokens": at_cut if self.trainable else normed,
            "summary": pool(normed),
            "units": patch_tokens(units).mean(dim=1, dtype=torch.float32),
        }

    def tail(self) -> Tail:
        # With no block to train, the cached tokens are already normalised.
        norm = self.norm if self.trainable else nn.Identity()
        return Dinov2Tail(self.trainable, norm, 2 * self.norm.normalized_shape[0])


class Dinov2Tail(Tail):
    def __init__(self, blocks: nn.Sequential, norm: nn.Module, width: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.norm = norm
        self.width = width

    def forward(self, tokens: Tensor) -> Tensor:
        return pool(self.norm(self.blocks(tokens))).flatten(1)
