import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from streetshift.datasets.surveys.collection import photos_by_stem
from streetshift.errors import UserError
from streetshift.vision import photos
from streetshift.vision.photos import open_photo


def test_exif_rotation_is_applied(tmp_path):
    stored, exif = Image.new("RGB", (80, 40)), Image.Exif()
    stored.paste("white", (0, 0, 40, 40))
    exif[ExifTags.Base.Orientation] = 6  # The stored left edge is the top.
    stored.save(tmp_path / "a.jpg", exif=exif)
    upright = open_photo(tmp_path / "a.jpg")
    assert upright.size == (40, 80)
    assert upright.getpixel((20, 10))[0] > 200 > upright.getpixel((20, 70))[0]


def test_a_large_jpeg_is_decoded_small_but_not_below_the_hint(tmp_path):
    Image.new("RGB", (2400, 1200)).save(tmp_path / "a.jpg")
    assert open_photo(tmp_path / "a.jpg", 500).size == (600, 300)
    assert open_photo(tmp_path / "a.jpg", 601).size == (1200, 600)


def test_sixteen_bit_grey_keeps_its_tone(tmp_path):
    Image.fromarray(np.full((4, 4), 100 * 257, dtype=np.uint16)).save(tmp_path / "a.png")
    assert open_photo(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx((100, 100, 100), abs=1)


def test_bad_files_are_named_with_the_reason(tmp_path, monkeypatch):
    Image.effect_noise((200, 200), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    (tmp_path / "text.jpg").write_text("not a photo")
    for name, reason in [
        ("cut", "cannot be decoded"),
        ("text", "cannot be decoded"),
        ("gone", "does not exist"),
    ]:
        with pytest.raises(UserError, match=f"{name}.jpg {reason}"):
            open_photo(tmp_path / f"{name}.jpg")
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="more than 1,000 pixels"):
        open_photo(tmp_path / "whole.jpg")


def test_a_tag_of_the_wrong_type_does_not_keep_a_photo_from_being_turned(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "text"})
    # The text now stands under XResolution, which takes a fraction.
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a"))
    assert open_photo(tmp_path / "a.jpg").size == (4, 8)


TONES = np.linspace(0, 1, 24).reshape(4, 6)


@pytest.mark.parametrize(
    ("white", "dtype"),
    [
        (1, "float32"),
        (255, "float32"),
        (65535, "float32"),
        (255, "int32"),
        (65535, "int32"),
        (2**31 - 1, "int32"),
        (255, "uint16"),
    ],
)
def test_a_deep_tiff_keeps_its_tones(tmp_path, white, dtype):
    Image.fromarray((TONES * white).astype(dtype)).save(tmp_path / "a.tif")
    np.testing.assert_allclose(np.asarray(open_photo(tmp_path / "a.tif"))[..., 0], TONES * 255, atol=1)


def test_an_unsigned_32_bit_tiff_keeps_its_tones(tmp_path):
    Image.fromarray((TONES * (2**32 - 1)).astype("uint32").view("int32")).save(path := tmp_path / "a.tif")
    signed, unsigned = (struct.pack("<HHII", ExifTags.Base.SampleFormat, 3, 1, kind) for kind in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    np.testing.assert_allclose(np.asarray(open_photo(path))[..., 0], TONES * 255, atol=1)


@pytest.mark.parametrize(
    "values", [TONES * 4, TONES * 4095, TONES * 16383, TONES - 0.5, np.where(TONES < 1, TONES, np.nan)]
)
def test_a_deep_tiff_whose_white_is_unknown_is_refused(tmp_path, values):
    Image.fromarray(values.astype("float32")).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="does not show what stands for white"):
        open_photo(tmp_path / "a.tif")


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_turned_once(tmp_path, mode, compression):
    upright = (TONES * 255).astype("uint8")
    for orientation, stored in {
        3: np.rot90(upright, 2),
        5: upright.T,
        6: np.rot90(upright),
        8: np.rot90(upright, -1),
    }.items():
        tags = {ExifTags.Base.Orientation: orientation}
        Image.fromarray(stored).convert(mode).save(tmp_path / "a.tif", tiffinfo=tags, compression=compression)
        np.testing.assert_array_equal(np.asarray(open_photo(tmp_path / "a.tif"))[..., 0], upright)


def test_a_raw_files_preview_is_not_taken_for_the_photo(tmp_path):
    Image.new("RGB", (16, 12)).save(tmp_path / "a.dng", "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1})
    with pytest.raises(UserError, match="only a small preview"):
        open_photo(tmp_path / "a.dng")


def test_photos_are_found_by_any_suffix_that_pillow_opens_and_the_usual_one_wins(tmp_path):
    for name in ("a.JFIF", "b.avif", "c.bmp", "c.jpg", "d.jp2", "e.h5", "f.csv"):
        (tmp_path / name).touch()
    found = [Path(path).name for path in photos_by_stem(tmp_path).values()]
    assert sorted(found) == ["a.JFIF", "b.avif", "c.jpg", "d.jp2"]
