"""Swin. Its tokens are a height x width x channels grid."""

import math
from pathlib import Path

from torch import Tensor, nn

from streetshift.vision.backbones.base import Backbone, Tail, cut, from_transformers


class Swin(Backbone):
    def __init__(self, folder: Path, trainable_blocks: int) -> None:
        super().__init__()
        pretrained = from_transformers(folder)
        stages = pretrained.encoder.layers
        blocks: list[nn.Module] = [_Stem(pretrained.embeddings)]
        for stage in stages:
            *inner, last = stage.blocks
            blocks += [*(_Block(block, None) for block in inner), _Block(last, stage.downsample)]
        frozen, trainable = cut(blocks, trainable_blocks)
        self.frozen = nn.Sequential(*frozen)
        self.trainable = nn.Sequential(*trainable)
        self.norm: nn.LayerNorm = pretrained.layernorm

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"tokens": self.frozen(pixels)}

    def tail(self) -> Tail:
        return _SwinTail(self.trainable, self.norm)


class _Stem(nn.Module):
    def __init__(self, embeddings: nn.Module) -> None:
        super().__init__()
        self.embeddings = embeddings

    def forward(self, pixels: Tensor) -> Tensor:
        tokens, shape = self.embeddings(pixels)
        grid: Tensor = tokens.unflatten(1, shape)
        return grid


class _Block(nn.Module):
    """One attention block, and the patch merging that follows the last block of a stage."""

    def __init__(self, block: nn.Module, merge: nn.Module | None) -> None:
        super().__init__()
        self.block = block
        self.merge = merge

    def forward(self, grid: Tensor) -> Tensor:
        height, width = grid.shape[1:3]
        tokens: Tensor = self.block(grid.flatten(1, 2), (height, width))[0]
        if self.merge is not None:
            tokens = self.merge(tokens, (height, width))
            height, width = math.ceil(height / 2), math.ceil(width / 2)
        return tokens.reshape(len(grid), height, width, -1)


class _SwinTail(Tail):
    def __init__(self, blocks: nn.Sequential, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.blocks = blocks
        self.norm = norm
        self.width = norm.normalized_shape[0]

    def forward(self, tokens: Tensor) -> Tensor:
        features: Tensor = self.norm(self.blocks(tokens))
        return features.mean(dim=(1, 2))
