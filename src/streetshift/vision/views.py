"""From a photo to a backbone's input: always the whole frame, in its own shape or squashed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

# Beyond this a strip is cropped about its middle, so that one odd file cannot exhaust memory.
MAX_ASPECT = 6.0
_BLUR_SHARE_OF_SIDE = (0.02, 0.06)
_EXPOSURE_STOPS = (0.5, 1.5)
_DISPLAY_GAMMA = 2.2


class View(StrEnum):
    """How a photo is shown to the backbone."""

    PLAIN = "plain"
    DEGRADED = "degraded"


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone was shown its photos in pretraining. `mean` and `std` are on the scale 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: Image.Resampling
    # To a square. A backbone that saw crops is shown the whole photo instead, in its own shape.
    squashes: bool

    @classmethod
    def of(cls, processor: Mapping[str, Any]) -> Self:
        """From the settings of one of transformers' image processors."""
        stated = {key: value for key, value in processor.items() if value is not None}
        white = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
        statistics = (
            (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else (0, 1)
        )
        mean, std = (tuple((np.broadcast_to(values, 3) / white).round(12).tolist()) for values in statistics)
        size = stated.get("size", {})
        squashes = (not isinstance(size, Mapping) or "height" in size) and not stated.get("do_center_crop")
        return cls(mean, std, Image.Resampling(stated.get("resample", Image.Resampling.BILINEAR)), squashes)


IMAGENET = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), Image.Resampling.BICUBIC, False)


def frame_of_area(size: tuple[int, int], side: int, stride: int) -> tuple[int, int]:
    """Width and height with the photo's shape and about `side` squared pixels."""
    short_cells = max(1, round(side / stride / math.sqrt(_elongation(size))))
    return frame_of_short_side(size, short_cells * stride, stride)


def frame_of_short_side(size: tuple[int, int], short: int, stride: int) -> tuple[int, int]:
    """Width and height with the photo's shape and the given short side."""
    long = round(short * _elongation(size) / stride) * stride
    return (long, short) if size[0] >= size[1] else (short, long)


def _elongation(size: tuple[int, int]) -> float:
    return min(max(size) / min(size), MAX_ASPECT)


def show(
    photo: Image.Image, frame: tuple[int, int], view: View, seed: int, preprocessing: Preprocessing = IMAGENET
) -> Image.Image:
    """Scale `photo` to `frame`. To keep its shape, under one stride of it is trimmed."""
    scale = Image.Image.resize if preprocessing.squashes else ImageOps.fit
    framed = scale(photo, frame, preprocessing.resample)
    if view is View.DEGRADED:
        return degrade(framed, np.random.default_rng(seed))
    return framed


def degrade(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """Blur along the direction of travel and shift the exposure, both in linear light."""
    light = (np.asarray(photo) / 255.0) ** _DISPLAY_GAMMA
    length = max(2, round(min(photo.size) * random.uniform(*_BLUR_SHARE_OF_SIDE)))
    padded = np.pad(light, ((0, 0), (length // 2, (length - 1) // 2), (0, 0)), mode="edge")
    blurred = np.lib.stride_tricks.sliding_window_view(padded, length, axis=1).mean(axis=-1)
    gain = 2.0 ** (random.choice([-1, 1]) * random.uniform(*_EXPOSURE_STOPS))
    shown = np.clip(blurred * gain, 0, 1) ** (1 / _DISPLAY_GAMMA)
    return Image.fromarray(np.round(shown * 255).astype(np.uint8))


def to_pixels(photo: Image.Image, preprocessing: Preprocessing = IMAGENET) -> Tensor:
    """A normalised channels x height x width tensor."""
    mean, std = (torch.tensor(values)[:, None, None] for values in (preprocessing.mean, preprocessing.std))
    return (torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255.0 - mean) / std
