"""The analytic learner: the probe's ridge, with the changes that beat it in paired spatial folds."""

from collections.abc import Sequence

import torch
from torch import Tensor

from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.probe import Probe, ProbeOptions, Statistics, blend_dimensions
from streetshift.settings.lifelong import Fraction
from streetshift.vision.tokens import Encoding, Photo, stack_features


class AnalyticOptions(ProbeOptions):
    blending: Fraction
    mirror: bool


class Analytic(Probe[AnalyticOptions]):
    options_type = AnalyticOptions

    @classmethod
    def encoding(cls, recipe: Recipe[AnalyticOptions]) -> Encoding:
        return Encoding(recipe.backbone.name, recipe.backbone.side, 0, mirrored=recipe.options.mirror)

    def features(self, photos: Sequence[Photo]) -> Tensor:
        """A wide, learnt expansion of the patch tokens, which the backbone computes anyway."""
        views = ["units", "mirrored_units"] if self.options.mirror else ["units"]
        pooled = [stack_features(photo.features[view] for photo in photos) for view in views]
        return torch.stack(pooled).mean(dim=0)

    def solve(self, statistics: Statistics) -> tuple[Tensor, Tensor]:
        return blend_dimensions(statistics, *super().solve(statistics), self.options.blending)


METHOD = Analytic
