"""DINOv2, without transformers.

transformers has it too, and the tests hold ours to that. But it takes longer to import than a hundred
photos take to embed, and its layers cannot be fused or given prefixes.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetshift.vision.backbones.base import Backbone, Config, Tail, Weights, cut, patch_tokens, pool
from streetshift.vision.backbones.files import ModelFiles
from streetshift.vision.onednn import Linear

# Past this, a whole table of attention scores no longer fits a core's cache.
_MOST_TOKENS_UNFUSED = 600


def under(weights: Weights, prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def layer_norm(weights: Weights, name: str, config: Config) -> nn.LayerNorm:
    norm = nn.LayerNorm(config["hidden_size"], eps=config["layer_norm_eps"])
    norm.weight.data, norm.bias.data = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return norm


def _linear(weights: Weights, *names: str) -> Linear:
    """The named layers as one, their outputs side by side."""
    return Linear(*(torch.cat([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias")))


class Stem(nn.Module):
    """Pixels to the class token and the patches, with their positions added. It never trains."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        kernel = weights["patch_embeddings.projection.weight"]
        self.patch = kernel.shape[-1]
        self.project: Any = Linear(kernel.flatten(1), weights["patch_embeddings.projection.bias"])
        positions = weights["position_embeddings"][0]
        side = math.isqrt(len(positions) - 1)
        self.first = nn.Buffer(weights["cls_token"][0] + positions[:1])
        self.positions = nn.Buffer(positions[1:].T.reshape(1, -1, side, side))
        self._positions_by_grid: dict[tuple[int, int], Tensor] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        patches = pixels.unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        grid = patches.shape[2], patches.shape[3]
        if grid not in self._positions_by_grid:
            resized = functional.interpolate(self.positions, grid, mode="bicubic")
            self._positions_by_grid[grid] = resized[0].flatten(1).T.contiguous()
        tokens = self.project(patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        return torch.cat([self.first.expand(len(pixels), 1, -1), tokens + self._positions_by_grid[grid]], 1)


class Scaled(nn.Module):
    """A linear layer followed by DINOv2's layer scale."""

    def __init__(self, linear: Linear, scale: Tensor) -> None:
        super().__init__()
        self.linear, self.scale = linear, nn.Parameter(scale)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.linear(inputs) * self.scale
        return outputs

    def frozen(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        return self.linear.frozen(device, dtype, self.scale.detach())


class Block(nn.Module):
    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__()
        self.heads: int = config["num_attention_heads"]
        # Only the giant model is gated.
        self.gated: bool = config["use_swiglu_ffn"]
        inner, outer = ("mlp.weights_in", "mlp.weights_out") if self.gated else ("mlp.fc1", "mlp.fc2")
        self.norm1, self.norm2 = (layer_norm(weights, name, config) for name in ("norm1", "norm2"))
        self.qkv = _linear(weights, *(f"attention.attention.{name}" for name in ("query", "key", "value")))
        self.merge = Scaled(_linear(weights, "attention.output.dense"), weights["layer_scale1.lambda1"])
        self.expand = _linear(weights, inner)
        self.contract = Scaled(_linear(weights, outer), weights["layer_scale2.lambda1"])

    def forward(self, tokens: Tensor, prefix: Tensor | None = None) -> Tensor:
        """Attention also sees `prefix`: photos x (keys, values) x length x width."""
        return self.with_units(tokens, prefix)[0]

    def with_units(self, tokens: Tensor, prefix: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The output, and the feed-forward layer's hidden units."""
        parts = list(self.qkv(self.norm1(tokens)).chunk(3, dim=2))
        if prefix is not None:
            parts[1:] = (torch.cat([prefix[:, i].to(x.dtype), x], dim=1) for i, x in enumerate(parts[1:]))
        attended = _attend(*(part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts))
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        hidden = self.expand(self.norm2(tokens))
        if self.gated:
            gate, passed = hidden.chunk(2, dim=2)
            hidden = functional.silu(gate) * passed
        else:
            hidden = functional.gelu(hidden)
        return tokens + self.contract(hidden), hidden


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16 and keys.shape[2] <= _MOST_TOKENS_UNFUSED:
        # The fused CPU kernel is no quicker in bfloat16 than in float32, unless the processor has AMX.
        keys = keys.contiguous()
        # This shifts a query's scores alike, which the softmax undoes. Near zero they are rounded less.
        centred = keys - keys.mean(dim=2, keepdim=True)
        scores = (queries / math.sqrt(queries.shape[3])) @ centred.mT
        return scores.softmax(dim=3) @ values
    return functional.scaled_dot_product_attention(queries, keys, values)


class Dinov2(Backbone):
    def __init__(self, files: ModelFiles, trainable_blocks: int) -> None:
        super().__init__()
        config = files.config
        if config["hidden_act"] != "gelu":
            raise ValueError(f"its activation is {config['hidden_act']}, and DINOv2's is gelu")
        # A model with a classifier keeps its backbone under this name.
        weights = {name.removeprefix("dinov2."): values.float() for name, values in files.weights().items()}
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

    def forward(self, tokens: Tensor, prefixes: Mapping[int, Tensor] | None = None) -> Tensor:
        """`prefixes` has a prefix for some of these blocks, by their place among them."""
        for depth, block in enumerate(self.blocks):
            tokens = block(tokens, (prefixes or {}).get(depth))
        return pool(self.norm(tokens)).flatten(1)
