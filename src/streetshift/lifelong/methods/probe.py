"""The ridge probe on the backbone's summary of a photo, and the sums that let it learn one city at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Turn
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.settings.base import Section
from streetshift.vision.tokens import Photo, stack_features

# The candidates for `auto`, for each feature. A penalty of p on D standardised features is
# scikit-learn's alpha = p * D.
_PENALTIES = torch.logspace(-3, 3, 49, dtype=torch.float64)
# Cached features have three digits, so a smaller relative spread is rounding, not signal.
_LEAST_SPREAD = 1e-5
# Of the largest eigenvalue. Roots are stored in float32, whose rounding leaves less in an empty direction.
_EMPTY_DIRECTION = 1e-11
# Photos that span less than this share of the features' directions have one direction each.
_SPARSE = 0.9


@dataclass(frozen=True)
class Statistics:
    """Sums of products of [1, features, labels], held as a triangular square root.

    `factor.T @ factor` is the matrix of sums. The root is never larger than that matrix, and is
    much smaller for a city with fewer photos than features. Photos that lack different labels get
    separate roots, stacked; `labelled` says which dimensions each row counts for.
    """

    factor: Tensor
    labelled: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> Self:
        rows = torch.cat([torch.ones(len(labels), 1), features, labels.nan_to_num()], dim=1).double()
        return cls._reduced(rows, ~labels.isnan())

    def __add__(self, other: "Statistics") -> Self:
        rows = torch.cat([self.factor, other.factor]).double()
        return self._reduced(rows, torch.cat([self.labelled, other.labelled]))

    @classmethod
    def _reduced(cls, rows: Tensor, labelled: Tensor) -> Self:
        patterns, pattern_of_row = torch.unique(labelled, dim=0, return_inverse=True)
        roots = [torch.linalg.qr(rows[pattern_of_row == i], mode="r").R for i in range(len(patterns))]
        labelled = patterns.repeat_interleave(torch.tensor([len(root) for root in roots]), dim=0)
        return cls(torch.cat(roots).float(), labelled)

    @classmethod
    def pooled(cls, cities: Sequence[Self], weights: Sequence[float]) -> Self:
        """The statistics of all cities' photos together, each photo counting by its city's weight."""
        factors = [city.factor.double() * weight**0.5 for city, weight in zip(cities, weights, strict=True)]
        return cls(torch.cat(factors), torch.cat([city.labelled for city in cities]))

    def centred(self, dimension: int | None = None) -> tuple[Tensor, Tensor, float]:
        """The root about the means, the means, and the count: of all photos, or those with one label."""
        rows = (self.factor if dimension is None else self.factor[self.labelled[:, dimension]]).double()
        ones, values = rows[:, 0], rows[:, 1:]
        count = float(ones @ ones)
        means = ones @ values / count
        return values - ones[:, None] * means, means, count

    def holds(self, features: Tensor) -> Tensor:
        """Which rows are among those summed. None can be told once the photos span nearly all directions.

        A summed row lies in their span. Any other lies about as far from it as each summed row does from
        the span of the rest, which is at least the least singular value.
        """
        width = features.shape[1]
        root, means, _ = self.centred()
        scale = torch.nan_to_num(1 / root[:, :width].norm(dim=0), posinf=0)
        _, values, directions = torch.linalg.svd(root[:, :width] * scale, full_matrices=False)
        spanned = values.square() > _EMPTY_DIRECTION * values[0].square()
        if not 0 < spanned.sum() < _SPARSE * scale.count_nonzero():
            return torch.zeros(len(features), dtype=torch.bool)
        rows, basis = (features.double() - means[:width]) * scale, directions[spanned]
        distances = (rows - rows @ basis.T @ basis).norm(dim=1)
        return torch.lt(distances, values[spanned][-1] / 2)

    def correlation(self, weights: Tensor) -> float:
        """Pearson correlation of a linear model with the labels, averaged over dimensions."""
        width, found = len(weights), []
        for dimension in self.labelled.any(dim=0).nonzero().flatten().tolist():
            root = self.centred(dimension)[0]
            scores = root[:, :width] @ weights[:, dimension].double()
            found.append(torch.cosine_similarity(scores, root[:, width + dimension], dim=0))
        return float(torch.stack(found).mean())


def solve(statistics: Statistics, penalty: float | None) -> tuple[Tensor, Tensor]:
    """Weights (features x dimensions) and intercepts of a ridge on standardised features.

    Without a `penalty`, each dimension takes the one with the least generalised cross-validation error.
    """
    dimensions = statistics.labelled.shape[1]
    width = statistics.factor.shape[1] - 1 - dimensions
    weights = torch.zeros(width, dimensions, dtype=torch.float64)
    # A dimension that no photo has a label for yet stays at the middle of the scale.
    intercepts = torch.full((dimensions,), 0.5, dtype=torch.float64)
    # Dimensions that are labelled on the same photos share one decomposition.
    masks, mask_of_dimension = torch.unique(statistics.labelled, dim=1, return_inverse=True)
    for mask in masks.any(dim=0).nonzero().flatten():
        group = (mask_of_dimension == mask).nonzero().flatten()
        root, means, count = statistics.centred(int(group[0]))
        spread = root[:, :width].norm(dim=0) / count**0.5
        scale = torch.where(spread > _LEAST_SPREAD * means[:width].abs(), 1 / spread, 0.0) / width**0.5
        fitted = _ridge(root[:, :width] * scale, root[:, width + group], count, penalty)
        weights[:, group] = fitted * scale[:, None]
        intercepts[group] = means[width + group] - means[:width] @ weights[:, group]
    return weights, intercepts


def blend_dimensions(
    statistics: Statistics, weights: Tensor, intercepts: Tensor, power: float
) -> tuple[Tensor, Tensor]:
    """Let related dimensions lend each other strength, since their labels' errors partly cancel.

    The standardised scores are mixed by their correlation matrix raised to `power`, so unrelated
    dimensions stay apart and opposed ones count in reverse. Each keeps its mean and spread.
    """
    root, means, _ = statistics.centred()
    scores = root[:, : len(weights)] @ weights
    spread = scores.norm(dim=0)
    varied = spread > 0
    standard = scores[:, varied] / spread[varied]
    values, vectors = torch.linalg.eigh(standard.T @ standard)
    mix = (vectors * values.clamp(min=0) ** power) @ vectors.T
    mix *= spread[varied] / (standard @ mix).norm(dim=0)
    blended = weights.clone()
    blended[:, varied] = (weights[:, varied] / spread[varied]) @ mix
    return blended, intercepts + means[: len(weights)] @ (weights - blended)


def _ridge(features: Tensor, labels: Tensor, count: float, penalty: float | None) -> Tensor:
    """One eigendecomposition, on the smaller side of `features`, serves every penalty."""
    wide = features.shape[0] < features.shape[1]
    values, vectors = torch.linalg.eigh(features @ features.T if wide else features.T @ features)
    values = values.clamp(min=0)
    rotated = vectors.T @ (labels if wide else features.T @ labels)
    if penalty is None:
        signal = rotated.square() * (values[:, None] if wide else 1)
        total, spanned = labels.square().sum(dim=0), values > _EMPTY_DIRECTION * values[-1]
        if spanned.sum() < _SPARSE * features.any(dim=0).sum():
            # A repeated or upweighted photo adds to the count, but no direction. Counted again, it would
            # pass for a held-out photo that is predicted exactly, and the least penalty would win.
            count = min(count, float(spanned.sum()) + 1)
            total = (signal[spanned] / values[spanned, None]).sum(dim=0)
        shifted = values + _PENALTIES[:, None]
        residuals = total - ((shifted + _PENALTIES[:, None]) / shifted.square()) @ signal
        # The extra degree of freedom is the intercept's. An interpolating fit has none left, and is out.
        freedom = count - 1 - (values / shifted).sum(dim=1, keepdim=True)
        errors = torch.where(freedom > 1, residuals / freedom.square(), torch.inf)
        penalties = _PENALTIES.flip(0)[errors.flip(0).argmin(dim=0)]
    else:
        penalties = torch.tensor(penalty, dtype=torch.float64)
    solution: Tensor = vectors @ (rotated / (values[:, None] + penalties))
    return features.T @ solution if wide else solution


class ProbeOptions(Section):
    penalty: Literal["auto"] | PositiveFloat
    worst_city_weight: Annotated[float, Field(ge=1)]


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

    options_type: ClassVar[type[ProbeOptions]] = ProbeOptions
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


METHOD = Probe
