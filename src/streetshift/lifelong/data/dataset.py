"""The prepared photos, as the learning side reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from streetshift.errors import UserError
from streetshift.lifelong.paths import DATASET, IMAGES
from streetshift.runtime.files import read_json, read_parquet
from streetshift.runtime.hashing import derive_seed, digest


@dataclass(frozen=True)
class PhotoDataset:
    images: pd.DataFrame
    dimensions: list[str]
    bounds: dict[str, list[float]]
    cities: list[str]
    synthetic: bool

    @classmethod
    def of(
        cls, images: pd.DataFrame, bounds: Mapping[str, Sequence[float]], cities: list[str], synthetic: bool
    ) -> Self:
        # Sorted by content, so that the order of the user's rows cannot change a result.
        images = images.sort_values("sha256", ignore_index=True)
        ends = {name: list(scale) for name, scale in bounds.items()}
        return cls(images, list(bounds), ends, cities, synthetic)

    @classmethod
    def load(cls) -> Self:
        facts = read_json(DATASET)
        return cls.of(read_parquet(IMAGES), facts["bounds"], facts["cities"], facts["synthetic"])

    def rows(self, partition: str, city: str | None = None) -> pd.DataFrame:
        """The images of one partition that have at least one label."""
        chosen = (self.images["partition"] == partition) & self.images[self.dimensions].notna().any(axis=1)
        return self.images[chosen if city is None else chosen & (self.images["city"] == city)]

    def training_sha256(self) -> str:
        """Identifies all that a fit can learn from."""
        rows = self.images[self.images["partition"] != "test"]
        columns = ["sha256", "city", "partition", *self.dimensions]
        return digest(self.bounds, [rows[name].tolist() for name in columns])

    def degraded_rows(self, share: float) -> pd.DataFrame:
        """The test images to degrade: that share of each city, and the same ones for every method."""
        test = self.rows("test")
        lots = test["sha256"].map(lambda sha256: derive_seed("degraded", sha256)).groupby(test["city"])
        return test[lots.rank(method="first") <= (share * lots.transform("size")).round()]

    def require_cities(self, names: tuple[str, ...], setting: str) -> None:
        if unknown := [name for name in names if name not in self.cities]:
            raise UserError(f"{setting}: there is no city {unknown[0]}. Cities: {', '.join(self.cities)}.")
