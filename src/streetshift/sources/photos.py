"""Which files are photos, and opening one: upright, RGB, and decoded no larger than needed."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from streetshift.errors import UserError

# A 16,384 x 8,192 panorama fits. Much larger files are more often mistakes than photos.
MAX_PIXELS = 150_000_000

_USUAL = (".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_HEIC = (".heic", ".heif", ".hif")
# Pillow recognises these, but they hold data, films or drawings, and it decodes none by itself.
_NOT_PHOTOS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
# The values that stand for white in a photo of more than 8 bits. Its file does not say which is meant.
_WHITES = (1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
# Resampling leaves values a little outside the range.
_OVERSHOOT = 0.1
# Any dimmer, and it may be a bright photo of 14 bits or fewer in a file of 16.
_DIMMEST_HIGHLIGHT = (1 + _OVERSHOOT) / 4


@cache
def _formats() -> list[str]:
    # The usual formats come first, and so are tried first.
    Image.preinit()
    Image.init()
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return [name for name in Image.ID if name not in _NOT_PHOTOS]


@cache
def photo_suffixes() -> tuple[str, ...]:
    """In lower case, the usual ones first. HEIC's are here even without its extra, which the error names."""
    # MPO is opened as a JPEG.
    formats = {*_formats(), "MPO"}
    known = sorted(suffix for suffix, name in Image.registered_extensions().items() if name in formats)
    return tuple(dict.fromkeys([*_USUAL, *known, *_HEIC]))


@contextmanager
def stored_photo(path: Path) -> Iterator[Image.Image]:
    """The file as Pillow opens it, whatever its suffix. Pillow's errors in the block become a `UserError`."""
    try:
        # Pillow warns about sizes below our own limit. Given a name, it maps an uncompressed TIFF into memory
        # in its turned shape, which shears it.
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            path.open("rb") as file,
            Image.open(file, formats=_formats()) as stored,
        ):
            yield stored
    except FileNotFoundError:
        raise UserError(f"Photo {path} does not exist. Restore it, or remove its row.") from None
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except UnidentifiedImageError:
        needs_extra = path.suffix.lower() in _HEIC and "HEIF" not in _formats()
        cause = "HEIC needs streetshift's `heic` extra" if needs_extra else "its format is not known"
        raise _undecodable(path, cause) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise _undecodable(path, error) from None


def open_photo(path: Path, longest_side_hint: int | None = None) -> Image.Image:
    """Decode `path` to RGB with its EXIF rotation applied.

    With a hint, a JPEG is decoded at the smallest scale whose longest side still reaches it.
    """
    with stored_photo(path) as stored:
        if stored.width * stored.height > MAX_PIXELS:
            raise _too_large(path)
        # Most cameras' raw files are TIFFs that begin with a thumbnail.
        if getattr(stored, "tag_v2", {}).get(ExifTags.Base.NewSubfileType) == 1:
            raise _undecodable(path, "only a small preview of it can be read, as in a camera's raw file")
        if longest_side_hint is not None:
            scale = longest_side_hint / max(stored.size)
            stored.draft("RGB", (math.ceil(stored.width * scale), math.ceil(stored.height * scale)))
        return _to_rgb(_upright(stored))


def _upright(photo: Image.Image) -> Image.Image:
    photo.load()
    photo.getexif()
    # Pillow would write the tags back after turning, which fails on any that a camera gave the wrong type.
    photo.info.clear()
    ImageOps.exif_transpose(photo, in_place=True)
    return photo


def _to_rgb(photo: Image.Image) -> Image.Image:
    # `convert` would clip deeper values at 255, and leave a white or a black frame.
    return (_to_eight_bits(photo) if photo.mode.startswith(("I", "F")) else photo).convert("RGB")


def _to_eight_bits(photo: Image.Image) -> Image.Image:
    values = np.asarray(photo)
    # Pillow reads a TIFF's unsigned 32-bit values as signed.
    if photo.mode == "I" and getattr(photo, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,)) == (1,):
        values = values.view(np.uint32)
    low, high = float(values.min()), float(values.max())
    for white in _WHITES:
        if low >= -_OVERSHOOT * white and _DIMMEST_HIGHLIGHT * white <= high <= (1 + _OVERSHOOT) * white:
            scaled = np.multiply(values, 255 / white, dtype=np.float32)
            return Image.fromarray(scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8))
    raise ValueError(f"its values run from {low:g} to {high:g}, which does not show what stands for white")


def _undecodable(path: Path, cause: object) -> UserError:
    return UserError(f"Photo {path} cannot be decoded ({cause}). Replace it with a JPEG, or remove its row.")


def _too_large(path: Path) -> UserError:
    return UserError(f"Photo {path} has more than {MAX_PIXELS:,} pixels. Shrink it first.")
