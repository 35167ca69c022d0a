"""What a photo's file says of it: where it was taken, and whether it is a panorama."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

# Equirectangular panoramas are 2:1. Phones' widest ordinary frames, 16:9, stay below this.
_PANORAMA_ASPECT = 1.95


@dataclass(frozen=True)
class PhotoMetadata:
    lat: float
    lon: float
    panorama: bool


def read_metadata(path: Path) -> PhotoMetadata:
    """A position that is absent, malformed or at 0, 0 is NaN."""
    with Image.open(path) as photo:
        exif = photo.getexif()
        gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
        turned = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = photo.size[::-1] if turned else photo.size
        declared = b"equirectangular" in bytes(photo.info.get("xmp") or b"")
    lat = _degrees(gps.get(ExifTags.GPS.GPSLatitude), gps.get(ExifTags.GPS.GPSLatitudeRef), "NS")
    lon = _degrees(gps.get(ExifTags.GPS.GPSLongitude), gps.get(ExifTags.GPS.GPSLongitudeRef), "EW")
    if not (abs(lat) <= 90 and abs(lon) <= 180) or lat == lon == 0:
        lat = lon = math.nan
    return PhotoMetadata(lat, lon, declared or width >= _PANORAMA_ASPECT * height)


def _degrees(parts: Any, hemisphere: Any, positive_negative: str) -> float:
    try:
        degrees, minutes, seconds = map(float, parts)
        sign = (1, -1)[positive_negative.index(hemisphere[0].upper())]
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        return math.nan
    return sign * (degrees + minutes / 60 + seconds / 3600)
