import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from streetshift.datasets.demo.scenes import CityStyle, Traits, draw_scene
from streetshift.vision.copies import copy_groups, read_signature, signature, stacked
from streetshift.vision.photos import open_photo


def scene(seed):
    rng = np.random.default_rng(seed)
    return draw_scene(Traits(*rng.random(6)), CityStyle(0.3, True, 70), rng)


def jpeg(photo):
    photo.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


def crop(photo, *box):
    return photo.crop(tuple(np.multiply(box, photo.size * 2)))


def captioned(photo):
    photo = photo.copy()
    for height in (0.02, 0.86):
        ImageDraw.Draw(photo).text(
            (5, height * photo.height), "2021-03-04 CAM 1", "white", font_size=photo.width / 11
        )
    return photo


def groups_of(photos):
    return copy_groups(stacked(signature(photo).tobytes() for photo in photos)).tolist()


EDITS = {
    "resized": lambda photo: ImageOps.scale(photo, 0.37),
    "stretched": lambda photo: photo.resize((224, 224)),
    "recompressed": jpeg,
    "darkened": lambda photo: ImageEnhance.Brightness(photo).enhance(0.5),
    "grey": lambda photo: photo.convert("L"),
    "mirrored": ImageOps.mirror,
    "on its side": lambda photo: photo.rotate(90, expand=True),
    "framed": lambda photo: ImageOps.expand(photo, 20, "white"),
    "cropped to a corner": lambda photo: crop(photo, 0.25, 0.25, 1, 1),
    "cropped on one side": lambda photo: crop(photo, 0, 0, 0.75, 1),
    "several": lambda photo: jpeg(ImageOps.mirror(crop(photo, 0.02, 0.1, 0.85, 0.98)).resize((200, 150))),
}


@pytest.mark.parametrize("edit", EDITS)
def test_each_copy_joins_its_original_and_no_other(edit):
    originals = [scene(seed) for seed in range(8)]
    assert groups_of([*originals, *map(EDITS[edit], originals)]) == [*range(8), *range(8)]


def test_a_caption_hides_no_copy_and_makes_none():
    originals = [scene(seed) for seed in range(8)]
    assert groups_of([*originals, *map(captioned, originals)]) == [*range(8), *range(8)]


def test_many_copies_of_one_photo_are_one_group():
    original = scene(0)
    boxes = np.random.default_rng(0).uniform((0, 0, 0.88, 0.88), (0.12, 0.12, 1, 1), (40, 4))
    assert groups_of([scene(1), *(crop(original, *box) for box in boxes)]) == [0] + [1] * 40


def test_a_plain_picture_has_its_copy_found():
    picture = Image.new("L", (300, 200), 90)
    ImageDraw.Draw(picture).polygon([(100, 70), (190, 90), (130, 130)], 220)
    assert groups_of([picture, scene(0), ImageOps.scale(picture, 0.5)]) == [0, 1, 0]


def noisy(levels, seed):
    return Image.fromarray(np.random.default_rng(seed).normal(levels, 3, (120, 160)).clip(0).astype("uint8"))


LOOKALIKES = {
    "cartoon streets": scene,
    "flat": lambda seed: Image.new("L", (160, 120), 4 * seed),
    "black with a caption": lambda seed: captioned(noisy(8, seed)),
    "dark with a caption": lambda seed: captioned(scene(seed).point(lambda level: level // 12)),
    "vignetted": lambda seed: noisy(
        (90 + seed) * np.exp(-(np.mgrid[-1:1:120j, -1:1:160j] ** 2).sum(0)), seed
    ),
}


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_pictures_that_merely_look_alike_stay_apart(kind):
    assert groups_of(map(LOOKALIKES[kind], range(60))) == list(range(60))


def test_a_signature_that_a_model_has_stored_still_finds_its_copy():
    stored = Path(__file__).with_name("noise.signature").read_bytes()
    photo = Image.fromarray(np.random.RandomState(0).randint(0, 256, (12, 16), "uint8")).resize((320, 240))
    assert copy_groups(stacked([stored, signature(EDITS["several"](photo)).tobytes()])).tolist() == [0, 0]


def test_no_photo_and_photos_of_any_shape():
    assert groups_of([]) == []
    assert groups_of(Image.new("RGB", size) for size in [(1, 1), (3000, 2), (2, 3000)]) == [0, 1, 2]


def test_real_photos_stay_apart_and_their_copies_are_found(shared_data):
    paths = sorted((shared_data / "specs/svi").glob("*/*.jp*g"))
    copies = [signature(EDITS["several"](open_photo(path))) for path in paths[:30]]
    groups = copy_groups(np.stack([*map(read_signature, paths), *copies]))
    assert groups[: len(paths)].tolist() == list(range(len(paths)))
    assert (groups[len(paths) :] == np.arange(30)).sum() >= 29
