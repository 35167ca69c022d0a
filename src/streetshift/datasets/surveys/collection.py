"""A collection of rated photos: what a reader is asked for, what it returns, and a project's copy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetshift.errors import UserError
from streetshift.runtime.files import read_parquet
from streetshift.settings.columns import Reading
from streetshift.settings.photos import PhotoSettings
from streetshift.spatial.sphere import EARTH_RADIUS_M, unit_vectors
from streetshift.tables.names import words
from streetshift.tables.table import Table
from streetshift.vision.photos import photo_suffixes

# In the order of HVSP-LL section 3.1.
PAPER_DIMENSIONS = ("safe", "lively", "beautiful", "wealthy", "depressing", "boring", "walkable")
# With those of Place Pulse 1.0 and SPECS.
USUAL_DIMENSIONS = (*PAPER_DIMENSIONS, "unique", "upperclass", "cycle", "green", "live_nearby")
# The dimension of answers that do not say what was asked.
UNNAMED = "score"

# The boring study is named "cleaner_multicity" in the data, so only the ids can be trusted.
PLACE_PULSE_STUDIES = {
    "50a68a51fdc9f05596000002": "safe",
    "50f62c41a84ea7c5fdd2e454": "lively",
    "5217c351ad93a7d3e7b07a64": "beautiful",
    "50f62cb7a84ea7c5fdd2e458": "wealthy",
    "50f62ccfa84ea7c5fdd2e459": "depressing",
    "50f62c68a84ea7c5fdd2e456": "boring",
}

_SYNONYMS = {
    "safer": "safe",
    "safety": "safe",
    "livelier": "lively",
    "more_beautiful": "beautiful",
    "wealthier": "wealthy",
    "more_depressing": "depressing",
    "more_boring": "boring",
    "walk": "walkable",
}

SNAPSHOT = "a snapshot"

IMAGE_COLUMNS = {
    "image_id": "str",
    "city": "str",
    "path": "str",
    "lat": "float",
    "lon": "float",
    "sequence_id": "str",
    "year": "float",
    "indicator": "float",
    "indicator_name": "str",
}
# Columns that the study writes beside the scores.
RESERVED = {*IMAGE_COLUMNS, "sha256", "partition", "reason", "detail", "merged_into", "copy_group", "side"}
# `reason` is missing for a usable vote. A junk row keeps only its place: its cells could hold anything,
# a voter's id included.
VOTE_COLUMNS = {
    "file": "str",
    "row": "int64",
    "left": "str",
    "right": "str",
    "dimension": "str",
    "outcome": "str",
    "reason": "str",
}
# Such a vote keeps its images and dimension until it is stored, since it may withdraw an earlier one.
MARKED_INVALID = "marked_invalid"
# Beside those, the outcome that was not understood. It is for messages, and is never stored.
UNKNOWN_WORD = "unknown_word"
# Who gave a rating is never kept.
RATING_COLUMNS = {"image_id": "str", "dimension": "str", "rating": "float"}

STORED_IMAGES = "snapshot.parquet"
STORED_VOTES = "votes.parquet"
# Only where some score is the mean of several.
STORED_RATINGS = "ratings.parquet"
STORED_PHOTOS = "photos"

# Archives unpack as images/ or images/images/. Going deeper could walk a whole home folder.
_DEPTHS = ("*", "*/*", "*/*/*")
# Wider than a harbour or a park, and well short of the way to the next surveyed city.
_GAP_M = 25_000
# Clustering cells in place of images keeps the neighbour graph small.
_CELL_DEGREES = 0.05


def dimension_name(wording: str) -> str:
    """One spelling of a column name or survey question, fit for params.yaml and for file names."""
    name = "_".join(words(wording)).lower()
    return _SYNONYMS.get(name, name)


def sd_column(dimension: str) -> str:
    return f"{dimension}_sd"


def no_ratings() -> pd.DataFrame:
    return pd.DataFrame(columns=list(RATING_COLUMNS)).astype(RATING_COLUMNS)


def no_votes() -> pd.DataFrame:
    return pd.DataFrame(columns=list(VOTE_COLUMNS)).astype(VOTE_COLUMNS)


@dataclass(frozen=True)
class Wanted:
    """No `dimensions` means every one that the source has, less `exclude`."""

    reading: Reading
    dimensions: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    indicator: str | None = None
    # The words of a vote file, each with its outcome.
    outcomes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def by(cls, settings: PhotoSettings) -> "Wanted":
        column = settings.indicator if isinstance(settings.indicator, str) else None
        return cls(settings, tuple(settings.bounds), indicator=column, outcomes=settings.outcomes)

    @property
    def unnamed(self) -> str:
        """The dimension of answers that do not say what was asked."""
        return self.dimensions[0] if len(self.dimensions) == 1 else UNNAMED

    def includes(self, dimension: str) -> bool:
        return dimension not in self.exclude and (not self.dimensions or dimension in self.dimensions)

    def read_indicator(self, table: Table) -> pd.Series | None:
        if self.indicator is None:
            return None
        return table.measures(table.require(self.indicator, fix="Correct photos.indicator, or make it null."))


def read_score(table: Table, column: str, dimension: str) -> pd.Series:
    """Under the range that the user gave for the column, or for its dimension."""
    return table.read_with(Reading(columns={dimension: column}, ranges=table.reading.ranges)).measures(column)


def read_long_scores(table: Table, column: str, dimensions: pd.Series) -> pd.Series:
    """A column with scores of several dimensions, each of which has its own range and codes."""
    scores = pd.Series(float("nan"), index=dimensions.index)
    for name, numbers in table.numbers(column).groupby(dimensions):
        part = Table(table.path, numbers.to_frame(column), reading=table.reading)
        scores[numbers.index] = read_score(part, column, str(name))
    return scores


@dataclass(frozen=True)
class Collection:
    """`images` has IMAGE_COLUMNS, then for each scored dimension `<name>` and perhaps `<name>_sd`.

    A `path` opens from the working folder; it is missing where the reader found no file.
    `votes` has VOTE_COLUMNS, in the order cast.
    """

    kind: str
    images: pd.DataFrame
    votes: pd.DataFrame = field(default_factory=no_votes)
    # A manifest's own columns, read or not.
    columns: tuple[str, ...] = ()
    # RATING_COLUMNS, for the scores that are means of people's ratings.
    ratings: pd.DataFrame = field(default_factory=no_ratings)
    # What the reader decided, in sentences for the user.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        scores = [name for name in self.images if name not in IMAGE_COLUMNS]
        images = self.images.reindex(columns=[*IMAGE_COLUMNS, *scores]).astype(IMAGE_COLUMNS)
        object.__setattr__(self, "images", images.reset_index(drop=True))

    @property
    def scored(self) -> list[str]:
        others = {*IMAGE_COLUMNS, *map(sd_column, self.images)}
        return [name for name in self.images if name not in others and self.images[name].notna().any()]

    @property
    def only_voted(self) -> list[str]:
        """The dimensions whose scores must come from rating the votes."""
        return sorted(set(self.votes["dimension"][self.votes["reason"].isna()].unique()) - set(self.scored))

    @property
    def dimensions(self) -> list[str]:
        return self.scored + self.only_voted

    def in_id_order(self) -> "Collection":
        """So that no output depends on the order of a table's rows. A snapshot's is that of ingestion."""
        return self if self.kind == SNAPSHOT else replace(self, images=self.images.sort_values("image_id"))

    def require_photos_inside(self, source: Path) -> None:
        """DVC watches `source` alone. A photo elsewhere could change, and its old results would stand."""
        for folder in sorted({Path(path).parent for path in self.images["path"].dropna()}):
            if not folder.resolve().is_relative_to(source.resolve()):
                raise UserError(
                    f"The photos in {folder} lie outside {source}, where DVC would not see them change. Name "
                    "a folder that holds both the photos and their table, as manifest.csv, or have "
                    "`streetshift init` copy them."
                )

    def narrowed(self, wanted: Wanted) -> "Collection":
        scored = [name for name in self.scored if wanted.includes(name)]
        kept = {*IMAGE_COLUMNS, *scored, *map(sd_column, scored)}
        unwanted = [name for name in self.dimensions if not wanted.includes(name)]
        images = self.images[[name for name in self.images if name in kept]]
        # A snapshot remembers which column it copied, so that it is never taken for another.
        of_another_column = images["indicator_name"].notna() & (images["indicator_name"] != wanted.indicator)
        images = images.assign(
            indicator=images["indicator"].mask(of_another_column), indicator_name=wanted.indicator
        )
        unused = self.votes["dimension"].isin(unwanted)
        asked = ", ".join(sorted(self.votes["dimension"][unused].unique()))
        notes = (
            [f"{unused.sum():,} votes are on other dimensions, and are not used: {asked}."] if asked else []
        )
        ratings = self.ratings[self.ratings["dimension"].isin(scored)]
        return replace(
            self, images=images, votes=self.votes[~unused], ratings=ratings, notes=(*self.notes, *notes)
        )


def read_snapshot(folder: Path) -> Collection:
    stored = read_stored(folder)
    return replace(stored, images=stored.images.assign(path=f"{folder.as_posix()}/" + stored.images["path"]))


def read_stored(folder: Path) -> Collection:
    """With paths as they are stored: relative to `folder`."""
    ratings = read_parquet(folder / STORED_RATINGS) if (folder / STORED_RATINGS).is_file() else no_ratings()
    return Collection(
        SNAPSHOT, read_parquet(folder / STORED_IMAGES), read_parquet(folder / STORED_VOTES), ratings=ratings
    )


def photos_by_stem(folder: Path) -> dict[str, str]:
    """File name without its suffix, to path. Of namesakes the shallowest wins, then the most usual format."""
    found: dict[str, str] = {}
    ranks = {suffix: rank for rank, suffix in enumerate(photo_suffixes())}
    for pattern in _DEPTHS:
        photos = (path for path in folder.glob(pattern) if path.suffix.lower() in ranks)
        for path in sorted(photos, key=lambda path: (path.parent, ranks[path.suffix.lower()], path.name)):
            if not path.name.startswith("."):
                found.setdefault(path.stem, path.as_posix())
    return found


def name_settlements(lat: pd.Series, lon: pd.Series, known: pd.Series) -> pd.Series:
    """Cluster positions. A cluster takes the commonest `known` name in it, or else that of its centre."""
    # Slow to import, and only photos without a city need them.
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    places = pd.DataFrame({"lat": lat, "lon": lon, "known": known}).dropna(subset=["lat", "lon"])
    cities = pd.Series(None, index=lat.index, dtype="str")
    if places.empty:
        return cities
    rounded = np.round(places[["lat", "lon"]].to_numpy() / _CELL_DEGREES) * _CELL_DEGREES
    cells, cell_of = np.unique(rounded, axis=0, return_inverse=True)
    tree = KDTree(unit_vectors(cells[:, 0], cells[:, 1]))
    _, cluster_of = connected_components(tree.sparse_distance_matrix(tree, _GAP_M / EARTH_RADIUS_M))
    for _, members in places.groupby(cluster_of[cell_of]):
        names = members["known"].mode()
        cities[members.index] = names[0] if len(names) else _centre(members)
    return cities


def _centre(members: pd.DataFrame) -> str:
    lat, lon = members["lat"].median(), members["lon"].median()
    return f"{abs(lat):.1f}{'N' if lat >= 0 else 'S'} {abs(lon):.1f}{'E' if lon >= 0 else 'W'}"
