"""Photo files: opening one, what its metadata says of it, and whether it shows enough to be judged."""

import html
import math
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import IFDRational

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

# Phones' frames reach 22:9.
_WIDEST_FRAME = 2.5
# A whole sphere is 2:1, but for rounding. The nearest phone frame, 18.5:9, is 3% wider.
_SPHERE_TOLERANCE = 0.015
# As on 35 mm film. Phones' widest lenses are about 13 mm, and 360-degree cameras' are shorter.
_SHORTEST_ORDINARY_LENS_MM = 12
_NOWHERE = (math.nan, math.nan)
# An XMP property is written as an attribute or as an element.
_XMP_PROPERTY = re.compile(r"""\s[\w-]+:(\w+)\s*=\s*(["'])(.*?)\2|<[\w-]+:(\w+)(?=(?:\s[^<>]*)?>([^<]*))""")
# IPTC's place of the subject, which may be far from the camera.
_XMP_SUBJECT = re.compile(r"<([\w-]+:LocationShown)\b(?:[^<>]*/>|.*?</\1\s*>)", re.DOTALL)
_XMP_NUMBER = re.compile(r"([+-]?\d+(?:\.\d+)?)(?:/(\d+))?")

# Brightness is read from 0 to 255 on a grid of this side, whatever the frame's size.
_SIDE = 64
# From the 1st to the 99th percentile. A daytime street spans about 220.
_LEAST_CONTRAST = 90
_MEDIANS = (10, 235)
# Between neighbouring cells, at the 95th percentile. A wall or a covered lens has shading and no edges.
_LEAST_EDGE = 10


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


_readers, _counting, _filter = 0, threading.Lock(), ExitStack()


@contextmanager
def _without_size_warning() -> Iterator[None]:
    """Threads share one filter. If each set and removed its own, one could be left in the user's program."""
    global _readers
    with _counting:
        if not _readers:
            _filter.enter_context(
                warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
            )
        _readers += 1
    try:
        yield
    finally:
        with _counting:
            _readers -= 1
            if not _readers:
                _filter.close()


@contextmanager
def stored_photo(path: Path) -> Iterator[Image.Image]:
    """The file as Pillow opens it, whatever its suffix. Pillow's errors in the block become a `UserError`."""
    try:
        # Pillow warns about sizes below our own limit. Given a name, it maps an uncompressed TIFF into memory
        # in its turned shape, which shears it.
        with (
            _without_size_warning(),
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


@dataclass(frozen=True)
class PhotoMetadata:
    lat: float
    lon: float
    panorama: bool


@dataclass(frozen=True)
class _Angle:
    """A latitude or a longitude, as it was recorded."""

    # Degrees, and perhaps minutes and seconds.
    parts: list[float]
    hemisphere: str

    @property
    def is_negative(self) -> bool:
        return any(part < 0 for part in self.parts)

    def degrees(self, hemispheres: tuple[str, str], *, signed: bool) -> float:
        """Without a hemisphere, only a writer that uses signs can be trusted to mean north or east."""
        if not 1 <= len(self.parts) <= 3 or not (self.hemisphere in hemispheres or signed):
            return math.nan
        # Rounding can give 60 minutes or seconds. More is a corrupt field.
        if any(abs(part) > 60 for part in self.parts[1:]):
            return math.nan
        size: float = sum(abs(part) / 60**place for place, part in enumerate(self.parts))
        return -size if self.is_negative or self.hemisphere == hemispheres[1] else size


def read_metadata(path: Path) -> PhotoMetadata:
    """The position is EXIF's, or else XMP's. One that is absent, void, ambiguous or at 0, 0 is NaN."""
    with stored_photo(path) as photo:
        exif, xmp = photo.getexif(), _xmp_properties(photo)
        gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
        panorama = _is_panorama(photo, xmp)
    # V is for void: the receiver had no fix, and the numbers are left over from an earlier one.
    if _initial(gps.get(ExifTags.GPS.GPSStatus) or xmp.get("gpsstatus")) == "V":
        return PhotoMetadata(*_NOWHERE, panorama)
    return PhotoMetadata(*(_exif_position(gps) or _xmp_position(xmp) or _NOWHERE), panorama)


def _is_panorama(photo: Image.Image, xmp: Mapping[str, str]) -> bool:
    if xmp.get("projectiontype", "").lower() in ("equirectangular", "cylindrical"):
        return True
    exif, orientation = photo.getexif(), ExifTags.Base.Orientation
    # Pillow gives a TIFF's size as it is once turned.
    turned = exif.get(orientation) in (5, 6, 7, 8) and orientation not in getattr(photo, "tag_v2", ())
    aspect = photo.height / photo.width if turned else photo.width / photo.height
    lens = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    # An 18:9 frame has a sphere's shape.
    ordinary = isinstance(lens, Real) and float(lens) >= _SHORTEST_ORDINARY_LENS_MM
    return aspect > _WIDEST_FRAME or (math.isclose(aspect, 2, rel_tol=_SPHERE_TOLERANCE) and not ordinary)


def _exif_position(gps: Mapping[int, Any]) -> tuple[float, float] | None:
    tags = ExifTags.GPS
    lat, lon = (
        _Angle(_exif_parts(gps.get(value)), _initial(gps.get(reference)))
        for value, reference in (
            (tags.GPSLatitude, tags.GPSLatitudeRef),
            (tags.GPSLongitude, tags.GPSLongitudeRef),
        )
    )
    return _position(lat, lon, signed=lat.is_negative or lon.is_negative)


def _exif_parts(recorded: object) -> list[float]:
    parts = list(recorded) if isinstance(recorded, tuple) else [recorded]
    # 0/0 stands for minutes or seconds that are not used.
    parts[1:] = [0 if isinstance(part, IFDRational) and not part.numerator else part for part in parts[1:]]
    return [float(part) if isinstance(part, Real) else math.nan for part in parts]


def _xmp_position(xmp: Mapping[str, str]) -> tuple[float, float] | None:
    """XMP has `12,3.5S` or `12,3,30S`. Drones and some apps write signed decimal degrees."""
    angles = []
    for name in ("gpslatitude", "gpslongitude"):
        text = xmp.get(name, "")
        parts = [float(above) / (int(below or 1) or 1) for above, below in _XMP_NUMBER.findall(text)]
        letter = re.search(r"(?<![A-Z])[NSEW](?![A-Z])", text.upper())
        angles.append(_Angle(parts, letter[0] if letter else _initial(xmp.get(f"{name}ref"))))
    return _position(*angles, signed=all(len(angle.parts) == 1 for angle in angles))


def _position(lat: _Angle, lon: _Angle, *, signed: bool) -> tuple[float, float] | None:
    north, east = lat.degrees(("N", "S"), signed=signed), lon.degrees(("E", "W"), signed=signed)
    return (north, east) if abs(north) <= 90 and abs(east) <= 180 and (north or east) else None


def _xmp_properties(photo: Image.Image) -> dict[str, str]:
    """The first value of each, by its name in lower case and without its prefix."""
    properties: dict[str, str] = {}
    packet = _XMP_SUBJECT.sub("", _text(photo.info.get("xmp")))
    for attribute, _, quoted, element, content in _XMP_PROPERTY.findall(packet):
        properties.setdefault((attribute or element).lower(), html.unescape(quoted or content).strip())
    # Some DJI drones misspell it.
    properties.setdefault("gpslongitude", properties.get("gpslongtitude", ""))
    return properties


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def _initial(value: object) -> str:
    return _text(value).strip("\0 ")[:1].upper()


def is_legible(frame: Image.Image) -> bool:
    """False for a frame that is very dark, blown out, flat or blank.

    A backbone learns to ignore exposure, so a nearly black street lies among the bright ones in its features.
    """
    grey = np.asarray(frame.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), dtype=float)
    shadows, median, highlights = np.percentile(grey, [1, 50, 99])
    edges = np.hypot(np.diff(grey, axis=0)[:, 1:], np.diff(grey, axis=1)[1:])
    return bool(
        highlights - shadows >= _LEAST_CONTRAST
        and _MEDIANS[0] <= median <= _MEDIANS[1]
        and np.percentile(edges, 95) >= _LEAST_EDGE
    )
