"""What a learner is handed: embedded photos, with or without their labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from streetshift.runtime.device import Resident
from streetshift.vision.tokens import Photo


@dataclass(frozen=True)
class Examples:
    """Labelled photos. `labels` is photos x dimensions, with NaN where a label is missing.

    `recorded` holds the model's pre-sigmoid outputs from when a photo entered a buffer.
    """

    photos: tuple[Photo, ...]
    labels: Tensor
    recorded: Tensor

    @classmethod
    def of(cls, photos: Iterable[Photo], labels: Tensor) -> Self:
        return cls(tuple(photos), labels, torch.full_like(labels, torch.nan))

    @classmethod
    def none(cls, dimensions: int) -> Self:
        return cls.of((), torch.empty(0, dimensions))

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, rows: Sequence[int]) -> Self:
        index = list(rows)
        photos = tuple(self.photos[row] for row in index)
        return type(self)(photos, self.labels[index], self.recorded[index])

    def __add__(self, other: "Examples") -> Self:
        return type(self)(
            self.photos + other.photos,
            torch.cat([self.labels, other.labels]),
            torch.cat([self.recorded, other.recorded]),
        )

    def with_recorded(self, logits: Tensor) -> Self:
        return type(self)(self.photos, self.labels, logits)

    def resident_on(self, device: torch.device) -> Self:
        photos = tuple(replace(photo, features=Resident(photo.features, device)) for photo in self.photos)
        return replace(self, photos=photos)

    def rows_by_city(self) -> Mapping[str, list[int]]:
        """Row numbers of each city, with cities in order of first appearance."""
        return self._rows_by_city

    @cached_property
    def _rows_by_city(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, photo in enumerate(self.photos):
            rows.setdefault(photo.city, []).append(row)
        return rows

    def sample(self, count: int) -> Self:
        """Up to `count` examples, without replacement."""
        return self[torch.randperm(len(self))[:count].tolist()]

    def shuffled_batches(self, size: int) -> Iterator[Self]:
        return (self[rows.tolist()] for rows in torch.split(torch.randperm(len(self)), size))


@dataclass(frozen=True)
class Turn:
    """All that a learner is given when a city arrives. Test photos are never part of it."""

    city: str
    train: Examples
    validation: Examples


def labelled(images: pd.DataFrame, dimensions: list[str], photos: Mapping[str, Photo]) -> Examples:
    """Rows of the image table as examples; `photos` is keyed by SHA-256."""
    labels = torch.tensor(images[dimensions].to_numpy(dtype="float32"))
    return Examples.of([photos[sha256] for sha256 in images["sha256"]], labels)
