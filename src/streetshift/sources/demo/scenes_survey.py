"""A synthetic perception survey, written as the Place Pulse 2.0 zip unpacks, blemishes included."""

import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from streetshift.runtime.hashing import derive_seed, digest
from streetshift.runtime.progress import track
from streetshift.settings.photos import Demo
from streetshift.sources.demo.scenes import CityStyle, Traits, draw_scene
from streetshift.sources.perception.dimensions import PLACE_PULSE_STUDIES
from streetshift.sources.synthetic import synthetic_city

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
