"""Opening one photo: upright, RGB, and decoded no larger than needed."""

import math
import warnings
from pathlib import Path

from PIL import Image, ImageOps

from streetshift.errors import UserError

# A 16,384 x 8,192 panorama fits. Much larger files are more often mistakes than photos.
MAX_PIXELS = 150_000_000


def open_photo(path: Path, longest_side_hint: int | None = None) -> Image.Image:
    """Decode `path` to RGB with its EXIF rotation applied.

    With a hint, a JPEG is decoded at the smallest scale whose longest side still reaches it.
    """
    try:
        # Pillow warns about sizes below our own limit.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as stored,
        ):
            if stored.width * stored.height > MAX_PIXELS:
                raise _too_large(path)
            if longest_side_hint is not None:
                scale = longest_side_hint / max(stored.size)
                stored.draft("RGB", (math.ceil(stored.width * scale), math.ceil(stored.height * scale)))
            return _to_rgb(_upright(stored))
    except FileNotFoundError:
        raise UserError(f"Photo {path} does not exist. Restore it, or remove its row.") from None
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Photo {path} cannot be decoded ({error}). Replace it, or remove its row.") from None


def _upright(photo: Image.Image) -> Image.Image:
    photo.load()
    photo.getexif()
    # Pillow would write the tags back after turning, which fails on any that a camera gave the wrong type.
    photo.info.clear()
    ImageOps.exif_transpose(photo, in_place=True)
    return photo


def _to_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith("I;16"):
        # `convert` would clip 16-bit values at 255 and leave a white frame.
        photo = photo.convert("I").point(lambda value: value * (1 / 257))
    return photo.convert("RGB")


def _too_large(path: Path) -> UserError:
    return UserError(f"Photo {path} has more than {MAX_PIXELS:,} pixels. Shrink it first.")
