"""Drawing a synthetic street from a handful of traits."""

import colorsys
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

# The size of a Place Pulse photo.
WIDTH, HEIGHT = 400, 300
_KERB = 215

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Traits:
    """What a street is like. Each trait runs from 0 to 1, and each can be seen in the drawing."""

    greenery: float
    height: float
    upkeep: float
    people: float
    colourfulness: float
    daylight: float


@dataclass(frozen=True)
class CityStyle:
    """How a city looks, which says nothing about how its streets are rated."""

    hue: float
    pitched_roofs: bool
    plot_width: int


def draw_scene(traits: Traits, style: CityStyle, rng: np.random.Generator) -> Image.Image:
    scene = Image.new("RGB", (WIDTH, HEIGHT), _colour(0.58, 0.1 + 0.35 * traits.daylight, 0.95))
    pen = ImageDraw.Draw(scene)
    left = -int(rng.integers(style.plot_width))
    while left < WIDTH:
        width = int(style.plot_width * rng.uniform(0.8, 1.3))
        _building(pen, left, width, traits, style, rng)
        left += width + 3
    _street(pen, traits, rng)
    for x in rng.uniform(0, WIDTH, round(7 * traits.greenery)):
        _tree(pen, x, rng)
    for x in rng.uniform(5, WIDTH - 5, round(12 * traits.people)):
        _person(pen, x, rng)
    return ImageEnhance.Brightness(scene).enhance(0.55 + 0.5 * traits.daylight)


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def _building(
    pen: ImageDraw.ImageDraw,
    left: int,
    width: int,
    traits: Traits,
    style: CityStyle,
    rng: np.random.Generator,
) -> None:
    top = int(_KERB - (45 + 140 * traits.height) * rng.uniform(0.8, 1.1))
    hue = style.hue + traits.colourfulness * rng.uniform(-0.25, 0.25)
    wall = _colour(hue, 0.08 + 0.6 * traits.colourfulness, 0.5 + 0.4 * traits.upkeep)
    pen.rectangle((left, top, left + width, _KERB), fill=wall)
    if style.pitched_roofs:
        pen.polygon([(left, top), (left + width / 2, top - 20), (left + width, top)], fill=(130, 62, 45))
    for y in range(top + 8, _KERB - 22, 22):
        for x in range(left + 7, left + width - 12, 17):
            intact = rng.random() < 0.25 + 0.75 * traits.upkeep
            pen.rectangle((x, y, x + 9, y + 13), fill=(205, 230, 250) if intact else (35, 28, 24))
    if rng.random() > traits.upkeep:
        scrawl = rng.uniform((left, _KERB - 28), (left + width, _KERB - 2), (7, 2))
        pen.line(scrawl.ravel().tolist(), fill=(25, 25, 25), width=2)


def _street(pen: ImageDraw.ImageDraw, traits: Traits, rng: np.random.Generator) -> None:
    pen.rectangle((0, _KERB, WIDTH, _KERB + 26), fill=(176, 172, 164))
    pen.rectangle((0, _KERB + 26, WIDTH, HEIGHT), fill=(78, 78, 84))
    for x in range(int(rng.integers(-40, 0)), WIDTH, 60):
        pen.rectangle((x, 270, x + 30, 273), fill=_colour(0, 0, 0.35 + 0.6 * traits.upkeep))
    for x, y in rng.uniform((0, _KERB + 4), (WIDTH, HEIGHT), (round(25 * (1 - traits.upkeep)), 2)):
        pen.ellipse((x, y, x + rng.uniform(5, 16), y + 5), fill=(42, 36, 30))


def _tree(pen: ImageDraw.ImageDraw, x: float, rng: np.random.Generator) -> None:
    pen.rectangle((x - 3, _KERB - 40, x + 3, _KERB + 12), fill=(88, 60, 38))
    for dx, dy in rng.uniform(-15, 15, (4, 2)):
        leaves = _colour(rng.uniform(0.26, 0.36), 0.7, rng.uniform(0.45, 0.7))
        pen.circle((x + dx, _KERB - 55 + dy), 19, fill=leaves)


def _person(pen: ImageDraw.ImageDraw, x: float, rng: np.random.Generator) -> None:
    feet = _KERB + rng.uniform(14, 26)
    pen.line((x - 4, feet, x, feet - 16, x + 4, feet), fill=(30, 30, 50), width=3)
    pen.rounded_rectangle((x - 5, feet - 32, x + 5, feet - 14), 3, fill=_colour(rng.random(), 0.85, 0.9))
    pen.circle((x, feet - 37), 4.5, fill=_colour(0.07, 0.5, rng.uniform(0.35, 0.95)))
