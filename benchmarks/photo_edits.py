"""Edits that make a copy of a photo. Each takes the photo and a random generator."""

import io
from collections.abc import Callable
from functools import reduce

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def encoded(photo: Image.Image, kind: str, **options: int) -> Image.Image:
    photo.save(file := io.BytesIO(), kind, **options)
    return Image.open(file).convert("RGB")


def cropped(photo: Image.Image, rng: np.random.Generator, *cuts: float) -> Image.Image:
    """Less these shares of its width and height, divided at random between the two ends."""
    lost = np.array(cuts) * photo.size
    start = rng.random(2) * lost
    return photo.crop((*start, *(start + photo.size - lost)))


def resized(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.scale(photo, rng.uniform(0.3, 0.8))


def brightened(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(photo).enhance(rng.choice([0.5, 0.7, 1.2, 1.4]))


def watermarked(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    marked = photo.copy()
    corner = rng.uniform((0, 0), (0.5, 0.88)) * photo.size
    ImageDraw.Draw(marked).text(
        tuple(corner),
        "(c) City Survey",
        "white",
        font_size=photo.width / 14,
        stroke_width=1,
        stroke_fill="black",
    )
    return marked


def stamped(photo: Image.Image, _: np.random.Generator) -> Image.Image:
    """Translucent letters across the middle, and an opaque bar along the bottom."""
    marked = photo.copy()
    pen, (width, height) = ImageDraw.Draw(marked), photo.size
    pen.rectangle((0, 0.88 * height, width, height), "black")
    letters = Image.new("L", photo.size)
    ImageDraw.Draw(letters).text((width / 2, height / 2), "SAMPLE", 100, anchor="mm", font_size=width / 6)
    marked.paste("white", mask=letters)
    return marked


def off_centre(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    return cropped(photo, rng, *rng.uniform(0.1, 0.25, 2))


def mirrored(photo: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(photo)


def grey(photo: Image.Image, _: np.random.Generator) -> Image.Image:
    return photo.convert("L").convert("RGB")


def recompressed(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    return encoded(photo, "JPEG", quality=int(rng.integers(20, 60)))


def chain(*edits: Edit) -> Edit:
    return lambda photo, rng: reduce(lambda edited, edit: edit(edited, rng), edits, photo)


EDITS: dict[str, Edit] = {
    "resized to 30-80%": resized,
    "stretched to a square": lambda photo, _: photo.resize((224, 224)),
    "JPEG of quality 20-60": recompressed,
    "PNG of 64 colours": lambda photo, _: encoded(photo.quantize(64, Image.Quantize.FASTOCTREE), "PNG"),
    "brightness 50-140%": brightened,
    "greyscale": grey,
    "blurred": lambda photo, _: photo.filter(ImageFilter.GaussianBlur(photo.width / 150)),
    "mirrored": mirrored,
    "watermarked": watermarked,
    "large watermark and a bar": stamped,
    "with a border": lambda photo, _: ImageOps.expand(photo, photo.width // 16, "white"),
    "tilted by 2 degrees": lambda photo, _: photo.rotate(2, Image.Resampling.BILINEAR),
    "turned on its side": lambda photo, _: photo.rotate(90, expand=True),
    "cropped by 10-25%": off_centre,
    "cropped by 25% on one axis": lambda photo, rng: cropped(photo, rng, *rng.permutation([0, 0.25])),
    "cropped to a square": lambda photo, _: ImageOps.fit(photo, (224, 224)),
    "cropped by 40%": lambda photo, rng: cropped(photo, rng, 0.4, 0.4),
    "cropped, stretched back": lambda photo, rng: off_centre(photo, rng).resize(photo.size),
    "cropped, resized, JPEG": chain(off_centre, resized, recompressed),
    "cropped, mirrored, brightness, JPEG": chain(off_centre, mirrored, brightened, recompressed),
    "those, greyscale, watermarked, resized": chain(
        off_centre, mirrored, brightened, grey, watermarked, resized, recompressed
    ),
}
