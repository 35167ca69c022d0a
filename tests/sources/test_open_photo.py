import numpy as np
import pytest
from PIL import ExifTags, Image

from streetshift.errors import UserError
from streetshift.sources import photos
from streetshift.sources.photos import open_photo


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
