"""The photos that a model has met, and on which side, so that `absorb` neither repeats nor moves one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from streetshift.runtime.hashing import digest
from streetshift.runtime.store import load_model, save_model

_KIND = "lifelong ledger"
# Hashes of the file and of its sequence's id, and what `vision.copies` knows a copy by.
_MARKS = ["sha256", "sequence", "signature"]
_AREA = ["city", "partition", "south", "north", "west", "width"]
_GROUND = ["city", "lat", "lon"]
# Cells of about 100 metres.
_GROUND_DECIMALS = 3
_METRES_A_DEGREE = 111_000
# Of the photos in a box. More training photos show that the city was split at random.
_MOST_STRAYS = 0.05


def sequence_marks(images: pd.DataFrame) -> pd.Series:
    return images["sequence_id"].map(lambda name: digest(name)[:16], na_action="ignore").astype("str")


@dataclass(frozen=True)
class Ledger:
    # `city`, `partition` and _MARKS.
    photos: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["city", "partition", *_MARKS]))
    # The box around each held-out area, in degrees. No photo's own position is kept.
    areas: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_AREA))
    # The cities that it has recorded from their first turn.
    whole: tuple[str, ...] = ()
    # The cells of a grid that hold each city's photos. A box would take in its neighbours too.
    ground: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_GROUND))

    def including(self, images: pd.DataFrame, new_cities: list[str]) -> Self:
        """`images` are prepared rows. A city's held-out areas are settled in its first turn."""
        photos = images.assign(sequence=sequence_marks(images))[self.photos.columns]
        areas = [area for city in new_cities for area in _held_out_areas(images[images["city"] == city])]
        cells = images[_GROUND].dropna().round(_GROUND_DECIMALS)
        ground = {*self.ground.itertuples(index=False), *cells.itertuples(index=False)}
        return type(self)(
            pd.concat([self.photos, photos]).sort_values("sha256", ignore_index=True),
            pd.DataFrame(sorted([*self.areas.to_numpy().tolist(), *areas]), columns=_AREA),
            tuple(sorted({*self.whole, *new_cities})),
            pd.DataFrame(sorted(ground), columns=_GROUND),
        )

    def without(self, city: str) -> Self:
        tables = (self.photos, self.areas, self.ground)
        photos, areas, ground = (table[table["city"] != city] for table in tables)
        return type(self)(photos, areas, tuple(name for name in self.whole if name != city), ground)

    def area_of(self, images: pd.DataFrame, margin_m: float = 0) -> pd.Series:
        """The partition whose area holds each photo, where a held-out one does. Test comes first."""
        found = pd.Series(None, index=images.index, dtype="str")
        for _, partition, *box in self.areas.sort_values("partition").to_numpy():
            found = found.mask(found.isna() & _within(images, box, margin_m), partition)
        return found

    def save(self, folder: Path) -> None:
        description = {
            "photos": self.photos.drop(columns="signature").fillna("").to_numpy().tolist(),
            "areas": self.areas.to_numpy().tolist(),
            "whole": self.whole,
            "ground": self.ground.to_numpy().tolist(),
        }
        signatures = np.array([np.frombuffer(mark, np.uint8) for mark in self.photos["signature"]], np.uint8)
        save_model(folder, _KIND, description, {"signatures": signatures})

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, arrays = load_model(folder, _KIND)
        photos = pd.DataFrame(description["photos"], columns=cls().photos.columns[:-1], dtype="str")
        photos = photos.mask(photos == "").assign(signature=[row.tobytes() for row in arrays["signatures"]])
        areas = pd.DataFrame(description["areas"], columns=_AREA)
        return cls(
            photos, areas, tuple(description["whole"]), pd.DataFrame(description["ground"], columns=_GROUND)
        )


def _held_out_areas(city: pd.DataFrame) -> list[list[object]]:
    areas: list[list[object]] = []
    for partition, rows in city[city["partition"] != "train"].dropna(subset="lat").groupby("partition"):
        # From one of the photos, so that a box can cross the antimeridian.
        east = (rows["lon"] - rows["lon"].iloc[0] + 180) % 360 - 180
        box = [rows["lat"].min(), rows["lat"].max(), rows["lon"].iloc[0] + east.min(), np.ptp(east)]
        if (city.loc[_within(city, box), "partition"] != partition).mean() <= _MOST_STRAYS:
            areas.append([rows["city"].iloc[0], partition, *(round(float(edge), 7) for edge in box)])
    return areas


def _within(images: pd.DataFrame, box: list[float], margin_m: float = 0) -> pd.Series:
    south, north, west, width = box
    # The metre more is for rounding.
    up = (margin_m + 1) / _METRES_A_DEGREE
    across = up / np.cos(np.radians(max(abs(south), abs(north))))
    in_longitude = (images["lon"] - west + across) % 360 <= width + 2 * across
    return images["lat"].between(south - up, north + up) & in_longitude
