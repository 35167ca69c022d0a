"""What a photo's file says of it: where it was taken, and whether it is a panorama."""

import html
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from streetshift.sources.photos import stored_photo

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
