import struct
from math import nan

import pytest
from PIL import ExifTags, Image

from streetshift.vision.photos import read_metadata

ASCII, RATIONAL, SIGNED_RATIONAL = 2, 5, 10
LIMA = (-12.05, -77.04)
SOUTH, WEST = [(12, 1), (3, 1), (0, 1)], [(77, 1), (2, 1), (24, 1)]
NOWHERE = (nan, nan)


def exif_with(gps):
    """Byte by byte, since Pillow will not write all that cameras do. Values are text or fractions."""
    start, entries, values = 26, b"", b""
    for tag, value in gps.items():
        if isinstance(value, str):
            entries += struct.pack("<HHI4s", tag, ASCII, len(value) + 1, value.encode())
        else:
            kind = SIGNED_RATIONAL if min(value)[0] < 0 else RATIONAL
            entries += struct.pack("<HHII", tag, kind, len(value), start + 6 + 12 * len(gps) + len(values))
            values += b"".join(struct.pack("<ii", *fraction) for fraction in value)
    head = struct.pack("<2sHIHHHIII", b"II", 42, 8, 1, ExifTags.IFD.GPSInfo, 4, 1, start, 0)
    return b"Exif\0\0" + head + struct.pack("<H", len(gps)) + entries + bytes(4) + values


def xmp_with(attributes="", elements=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:exif="http://ns.adobe.com/exif/1.0/" {attributes}>{elements}'
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode()


@pytest.fixture
def metadata(tmp_path):
    def read(size=(8, 6), name="a.jpg", **options):
        Image.new("RGB", size).save(tmp_path / name, **options)
        return read_metadata(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("gps", "position"),
    [
        ({1: "S", 2: SOUTH, 3: "W", 4: WEST}, LIMA),
        ({1: "s", 2: SOUTH, 3: " W", 4: WEST, 9: "A"}, LIMA),
        ({1: "S", 2: [(-38025, 1000), (0, 1), (0, 1)], 3: "E", 4: WEST}, (-38.025, 77.04)),
        ({1: "N", 2: [(-12, 1), (3, 1), (0, 1)], 3: "W", 4: [(-77, 1), (-2, 1), (-24, 1)]}, LIMA),
        (
            {1: "N", 2: [(48, 1), (515, 10), (0, 0)], 3: "E", 4: [(2, 1), (2125, 100), (0, 0)]},
            (48.858333, 2.354167),
        ),
        ({1: "S", 2: [(1205, 100), (0, 0), (0, 0)], 3: "W", 4: [(7704, 100)]}, LIMA),
        ({2: [(-1205, 100)], 4: [(77, 1), (24, 10)]}, (-12.05, 77.04)),
        ({1: "N", 2: [(0, 1), (0, 1), (0, 1)], 3: "W", 4: WEST}, (0, -77.04)),
        ({1: "S", 2: [(12, 1), (2, 1), (60, 1)], 3: "W", 4: WEST}, LIMA),
        ({1: "S", 2: [(12, 1), (3, 1), (429497, 100)], 3: "W", 4: WEST}, NOWHERE),
        ({1: "S", 2: SOUTH, 3: "W", 4: [(77, 1), (99, 1)]}, NOWHERE),
        # Any of four places.
        ({2: SOUTH, 4: WEST}, NOWHERE),
        ({1: "S", 2: SOUTH, 3: "", 4: WEST}, NOWHERE),
        ({1: "S", 2: SOUTH, 3: "W", 4: WEST, 9: "V"}, NOWHERE),
        ({1: "S", 2: [(0, 0)] * 3, 3: "W", 4: WEST}, NOWHERE),
        ({1: "S", 2: [(12, 1), (3, 0), (0, 1)], 3: "W", 4: WEST}, NOWHERE),
        ({1: "N", 2: [(0, 1)] * 3, 3: "E", 4: [(0, 1)] * 3}, NOWHERE),
        ({1: "N", 2: [(91, 1)], 3: "W", 4: WEST}, NOWHERE),
    ],
)
def test_positions_in_exif(metadata, gps, position):
    found = metadata(exif=exif_with(gps))
    assert (found.lat, found.lon) == pytest.approx(position, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("properties", "position"),
    [
        ({"exif:GPSLatitude": "12,3.0S", "exif:GPSLongitude": "77,2.4W"}, LIMA),
        ({"exif:GPSLatitude": "12,3,0N", "exif:GPSLongitude": "77,2,24w"}, (12.05, -77.04)),
        ({"drone-dji:GpsLatitude": "+12.05", "drone-dji:GpsLongitude": "77.04"}, (12.05, 77.04)),
        ({"drone-dji:GpsLatitude": "-12.05", "drone-dji:GpsLongtitude": "-77.04"}, LIMA),
        ({"exif:GPSLatitude": "-12.05", "exif:GPSLongitude": "77.04", "exif:GPSLongitudeRef": "W"}, LIMA),
        ({"exif:GPSLatitude": "12,05", "exif:GPSLongitude": "77,04"}, NOWHERE),
        ({"exif:GPSLatitude": "12,3.0S", "exif:GPSLongitude": "77,2.4W", "exif:GPSStatus": "V"}, NOWHERE),
        ({"exif:GPSDestLatitude": "12,3.0S", "exif:GPSDestLongitude": "77,2.4W"}, NOWHERE),
    ],
)
def test_positions_in_xmp_as_attributes_or_elements(metadata, properties, position):
    for xmp in (
        xmp_with(" ".join(f'{name}="{value}"' for name, value in properties.items())),
        xmp_with("\n".join(f"{name} = '{value}'" for name, value in properties.items())),
        xmp_with(elements="".join(f"<{name}>\n {value}\n</{name}>" for name, value in properties.items())),
    ):
        for name in ("a.jpg", "a.webp"):
            found = metadata(name=name, xmp=xmp)
            assert (found.lat, found.lon) == pytest.approx(position, nan_ok=True)


def test_xmp_is_used_only_where_exif_has_no_position(metadata):
    xmp = xmp_with('exif:GPSLatitude="1,30N" exif:GPSLongitude="2,30E"')
    assert metadata(xmp=xmp, exif=exif_with({1: "S", 2: SOUTH, 3: "W", 4: WEST})).lat == -12.05
    assert metadata(xmp=xmp, exif=exif_with({2: SOUTH, 4: WEST})).lat == 1.5


def test_the_place_that_a_photo_shows_is_not_its_position(metadata):
    item = '<rdf:Bag>\n<rdf:li exif:GPSLatitude="1,30N" exif:GPSLongitude="2,30E"/></rdf:Bag>'
    shown = f"<Iptc4xmpExt:LocationShown>{item}</Iptc4xmpExt:LocationShown>"
    camera = "<exif:GPSLatitude>12,3S</exif:GPSLatitude><exif:GPSLongitude>77,2.4W</exif:GPSLongitude>"
    for elements, position in ((shown + camera, LIMA), (camera + shown, LIMA), (shown, NOWHERE)):
        found = metadata(xmp=xmp_with(elements=elements))
        assert (found.lat, found.lon) == pytest.approx(position, nan_ok=True)


def test_a_phones_wide_frame_is_no_panorama(metadata):
    assert not any(metadata((int(20 * long), 180)).panorama for long in (16, 18.5, 19, 19.5, 20, 21, 22))
    assert all(metadata(size).panorama for size in ((360, 180), (361, 180), (540, 180)))
    assert metadata((400, 180), xmp=xmp_with('GPano:ProjectionType="equirectangular"')).panorama
    exif = Image.Exif()
    for millimetres, panorama in ((26, False), (6, True)):
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: millimetres}
        assert metadata((360, 180), exif=exif).panorama == panorama


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_a_photos_shape_is_judged_upright(metadata, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert metadata((20, 40), name, exif=exif).panorama and not metadata((40, 20), name, exif=exif).panorama


def test_real_panoramas_and_phone_photos(shared_data):
    for folder, panorama in (("panoramas", True), ("lund", False)):
        found = [read_metadata(path) for path in (shared_data / "photos" / folder).glob("*.jp*g")]
        assert {photo.panorama for photo in found} == {panorama}
    assert [photo.lat for photo in found] == pytest.approx([55.698] * 8, abs=0.001)
