"""ResNet and Swin, whose grids shrink stage by stage. They give only `tokens`, for their own tails.

ResNet's are channels x height x width, and Swin's height x width x channels.
"""

import math

from torch import Tensor, nn

from streetshift.vision.backbones import transformer
from streetshift.vision.backbones.base import Backbone, Tail, cut
from streetshift.vision.backbones.files import ModelFiles


class ResNet(Backbone):
    def __init__(self, files: ModelFiles, trainable_blocks: int) -> None:
        super().__init__()
        pretrained = transformer.pretrained(files, transformer.library_config(files))
        stages = pretrained.encoder.stages
        self.width: int = pretrained.config.hidden_sizes[-1]
        blocks = [pretrained.embedder, *(block for stage in stages for block in stage.layers)]
        frozen, trainable = cut(blocks, trainable_blocks)
        self.frozen = nn.Sequential(*frozen)
        self.trainable = nn.Sequential(*trainable)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"tokens": self.frozen(pixels)}

    def tail(self) -> Tail:
        return _ResNetTail(self.trainable, self.width)


class _ResNetTail(Tail):
    def __init__(self, blocks: nn.Sequential, width: int) -> None:
        super().__init__()
        self.blocks = blocks
        self.width = width

    def forward(self, tokens: Tensor) -> Tensor:
        # Batches are small and split by photo shape, so BatchNorm keeps its pretrained statistics.
        features: Tensor = self.blocks.eval()(tokens)
        return features.mean(dim=(2, 3))


class Swin(Backbone):
    def __init__(self, files: ModelFiles, trainable_blocks: int) -> None:
        super().__init__()
        pretrained = transformer.pretrained(files, transformer.library_config(files))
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
