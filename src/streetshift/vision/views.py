"""From a photo to a backbone's input: the whole frame, in its own shape."""

import math
from enum import StrEnum

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

# Beyond this a strip is cropped about its middle, so that one odd file cannot exhaust memory.
MAX_ASPECT = 6.0
# Every supported backbone was pretrained on inputs normalised with ImageNet's statistics.
_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
_BLUR_SHARE_OF_SIDE = (0.02, 0.06)
_EXPOSURE_STOPS = (0.5, 1.5)
_DISPLAY_GAMMA = 2.2


class View(StrEnum):
    """How a photo is shown to the backbone."""

    PLAIN = "plain"
    DEGRADED = "degraded"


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


def show(photo: Image.Image, frame: tuple[int, int], view: View, seed: int) -> Image.Image:
    """Scale `photo` to `frame` without distortion, trimming under one stride of it."""
    framed = ImageOps.fit(photo, frame, Image.Resampling.BICUBIC)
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


def to_pixels(photo: Image.Image) -> Tensor:
    """A normalised channels x height x width tensor."""
    return (torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255.0 - _MEAN) / _STD
