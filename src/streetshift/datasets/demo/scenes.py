"""Synthetic street scenes, and a survey of them written as Place Pulse 2.0 unpacks, blemishes included."""

import colorsys
import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance
from scipy.special import expit

from streetshift.datasets.provenance import synthetic_city
from streetshift.datasets.surveys.collection import PLACE_PULSE_STUDIES
from streetshift.runtime.hashing import derive_seed, digest
from streetshift.runtime.progress import track
from streetshift.settings.photos import Demo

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


TRAITS = [trait.name for trait in fields(Traits)]
# How much each trait sways a voter on each question.
TASTE = pd.DataFrame(
    {
        "safe": [0.5, 0.0, 1.0, 0.4, 0.0, 0.7],
        "lively": [0.1, 0.4, 0.0, 1.0, 0.7, 0.3],
        "beautiful": [1.0, -0.3, 0.6, 0.0, 0.5, 0.3],
        "wealthy": [0.4, 0.7, 1.0, 0.0, 0.0, 0.1],
        "depressing": [-0.6, 0.2, -0.7, -0.2, -0.4, -0.8],
        "boring": [-0.3, -0.4, 0.1, -0.8, -0.9, 0.0],
    },
    index=TRAITS,
)
_VOTER_NOISE = 0.25
_TIE_WITHIN = 0.08
_UNASKED_SHARE = 0.03
_CITY_DEGREES = 0.04


def write_survey(folder: Path, settings: Demo) -> None:
    streets = imagine_streets(settings)
    (folder / "images").mkdir(parents=True)
    paths = [
        folder / "images" / f"{street.lat}_{street.lon}_{street.id}_{street.city.replace(' ', '')}.JPG"
        for street in streets.itertuples()
    ]
    for street, path in track(zip(streets.itertuples(), paths, strict=True), "Drawing streets", len(paths)):
        rng = np.random.default_rng(derive_seed(settings.seed, street.id))
        traits = Traits(*(getattr(street, name) for name in TRAITS))
        draw_scene(traits, street.style, rng).save(path, quality=85)
    for twin, original in streets["copy_of"].dropna().items():
        shutil.copyfile(paths[int(original)], paths[twin])

    locations = {"id": "_id", "lat": "loc.0", "lon": "loc.1", "place_id": "place_id", "heading": "heading"}
    tables = {
        "places": streets[["place_id", "city"]].drop_duplicates().set_axis(["_id", "place_name"], axis=1),
        # The real table has no income; it is here so that the demo has deciles to show.
        "locations": streets[[*locations, "income"]].rename(columns=locations),
        "votes": _with_junk(_cast_votes(streets, settings)),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.tsv", sep="\t", lineterminator="\n")


def imagine_streets(settings: Demo) -> pd.DataFrame:
    """One row a photo: its place, its city's style and its traits. The last photo repeats the first."""
    streets = pd.concat([_city(n, settings) for n in range(1, settings.cities + 1)], ignore_index=True)
    last = streets.index[streets.index % settings.images_per_city == settings.images_per_city - 1]
    first = last - settings.images_per_city + 1
    streets.loc[last, [*TRAITS, "lat", "lon"]] = streets.loc[first, [*TRAITS, "lat", "lon"]].to_numpy()
    return streets.assign(copy_of=pd.Series(first, index=last))


def _object_id(*names: object) -> str:
    return digest(*names)[:24]


def _city(number: int, settings: Demo) -> pd.DataFrame:
    rng = np.random.default_rng(derive_seed(settings.seed, "city", number))
    count = settings.images_per_city
    # Golden-ratio steps keep the hues of any number of cities apart.
    style = CityStyle(0.618 * number % 1, number % 2 == 0, int(rng.integers(45, 105)))
    typical = rng.normal(0, 0.6, len(TRAITS))
    streets = pd.DataFrame(expit(rng.normal(typical, 1.2, (count, len(TRAITS)))), columns=TRAITS)
    # In the open Pacific, so that no real place is given invented ratings.
    centre = -40 + number // 10 * 2, -140 + number % 10 * 2
    return streets.assign(
        # Ids rise from city to city, which sets the order of the stream.
        id=[f"{number:04x}{_object_id(settings.seed, 'image', number, n)[:20]}" for n in range(count)],
        place_id=_object_id("place", number),
        city=synthetic_city(number),
        style=style,
        lat=(centre[0] + rng.uniform(0, _CITY_DEGREES, count)).round(6),
        # One street in each of `count` strips, so that even a small city can be split into columns.
        lon=(centre[1] + 2 * _CITY_DEGREES * (rng.permutation(count) + rng.random(count)) / count).round(6),
        heading=rng.integers(0, 360, count),
        income=np.exp(rng.normal(9 + 1.5 * streets["upkeep"], 0.3)).round(-1),
    )


def _cast_votes(streets: pd.DataFrame, settings: Demo) -> pd.DataFrame:
    """Random pairs from all cities, as on the real site. A few images are never asked about."""
    rng = np.random.default_rng(derive_seed(settings.seed, "votes"))
    ids, studies = streets["id"].to_numpy(), []
    for study_id, dimension in PLACE_PULSE_STUDIES.items():
        appeal = (streets[TRAITS] @ TASTE[dimension]).to_numpy()
        asked = rng.permutation(len(streets))[int(_UNASKED_SHARE * len(streets)) :]
        count = len(asked) * settings.votes_per_image // 2
        first = rng.integers(len(asked), size=count)
        left, right = asked[first], asked[(first + rng.integers(1, len(asked), count)) % len(asked)]
        lead = appeal[left] - appeal[right] + rng.normal(0, _VOTER_NOISE, count)
        choice = np.select([lead > _TIE_WITHIN, lead < -_TIE_WITHIN], ["left", "right"], "equal")
        studies.append(
            pd.DataFrame({"choice": choice, "left": ids[left], "right": ids[right], "study_id": study_id})
        )
    votes = pd.concat(studies, ignore_index=True)
    minutes = pd.to_timedelta(rng.permutation(len(votes)), unit="min")
    votes.insert(0, "_id", [f"{index:024x}" for index in votes.index])
    return votes.assign(
        timestamp=pd.Timestamp("2013-04-01") + minutes,
        voter_uniqueid=[f"synthetic-voter-{voter}" for voter in rng.integers(500, size=len(votes))],
    )


def _with_junk(votes: pd.DataFrame) -> pd.DataFrame:
    votes.loc[0, "choice"] = "undefined"
    votes.loc[1, "left"] = _object_id("an image that was withdrawn")
    votes.loc[2, "right"] = votes.loc[2, "left"]
    return votes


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
