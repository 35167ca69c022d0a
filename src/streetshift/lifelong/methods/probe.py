"""The ridge probe on the class token and mean patch token, learnt one city at a time."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from streetshift.errors import UserError
from streetshift.lifelong.examples import Photo, Turn, stack_features
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.lifelong.ridge import Statistics, solve
from streetshift.settings.lifelong import ProbeOptions

RidgeOptions = TypeVar("RidgeOptions", bound=ProbeOptions)


class _Arrays(nn.Module):
    """Named tensors that take whatever shape they were saved with."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, *arguments: Any, **_: Any) -> None:
        state, prefix = arguments[:2]
        self.put(**{name: state[prefix + name] for name in self._buffers})

    def put(self, **tensors: Tensor) -> None:
        self._buffers.update(tensors)

    def get(self) -> list[Tensor]:
        return [tensor.cpu() for tensor in self.buffers()]


class Probe(Learner[RidgeOptions]):
    """Keeps sums and no photos, and equals a ridge fitted on all cities at once, in any order."""

    deterministic = True

    def __init__(self, recipe: Recipe[RidgeOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        self.by_city: Any = nn.ModuleList()
        self.linear = _Arrays("weights", "intercepts")

    def features(self, photos: Sequence[Photo]) -> Tensor:
        return stack_features(photo.features["summary"] for photo in photos).flatten(1)

    def add_city(self, city: str) -> None:
        super().add_city(city)
        self.by_city.append(_Arrays("factor", "labelled"))

    def learn(self, turn: Turn) -> None:
        self.remember(self.features(turn.train.photos), turn.train.labels)
        self.refit()

    def remember(self, features: Tensor, labels: Tensor) -> None:
        """Add to the statistics of the latest city."""
        statistics, kept = Statistics.of(features, labels), self._statistics(self.latest_city)
        if len(kept.factor):
            statistics = kept + statistics
        arrays = self.by_city[self.cities.index(self.latest_city)]
        arrays.put(factor=statistics.factor, labelled=statistics.labelled)

    def has_learnt(self, city: str, photos: Sequence[Photo]) -> Tensor:
        return self._statistics(city).holds(self.features(photos))

    def _statistics(self, city: str) -> Statistics:
        return Statistics(*self.by_city[self.cities.index(city)].get())

    def remove_city(self, city: str) -> None:
        """Leave the model exactly as if it had never seen `city`."""
        if city not in self.cities or len(self.cities) == 1:
            raise UserError(f"{city} cannot be removed from a model of {', '.join(self.cities)}.")
        del self.by_city[self.cities.index(city)]
        self.cities.remove(city)
        self.refit()

    def refit(self) -> None:
        # By name, so that not even rounding depends on the order of arrival.
        cities = [self._statistics(city) for city in sorted(self.cities)]
        weights, intercepts = self.solve(Statistics.pooled(cities, [1.0] * len(cities)))
        if self.options.worst_city_weight > 1 and len(cities) > 1:
            worst = min(cities, key=lambda city: city.correlation(weights))
            emphasis = [self.options.worst_city_weight if city is worst else 1.0 for city in cities]
            weights, intercepts = self.solve(Statistics.pooled(cities, emphasis))
        self.linear.put(weights=weights, intercepts=intercepts)

    def solve(self, statistics: Statistics) -> tuple[Tensor, Tensor]:
        return solve(statistics, None if self.options.penalty == "auto" else self.options.penalty)

    def predict(self, photos: Sequence[Photo]) -> Tensor:
        return self.scores(self.features(photos))

    def scores(self, features: Tensor) -> Tensor:
        weights, intercepts = self.linear.get()
        return (features.double() @ weights + intercepts).clamp(0, 1).float()

    def trained_parameters(self) -> int:
        return sum(tensor.numel() for tensor in self.linear.get())
