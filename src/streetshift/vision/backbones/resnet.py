"""ResNet. Its tokens are a channels x height x width feature map."""

from pathlib import Path

from torch import Tensor, nn

from streetshift.vision.backbones.base import Backbone, Tail, cut, from_transformers


class ResNet(Backbone):
    def __init__(self, folder: Path, trainable_blocks: int) -> None:
        super().__init__()
        pretrained = from_transformers(folder)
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
