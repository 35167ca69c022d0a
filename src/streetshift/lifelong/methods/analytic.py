"""The analytic learner: the probe's ridge, on the features that beat it in paired spatial folds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streetshift.lifelong.backbones.dinov2 import patch_tokens
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.examples import Photo, stack_features
from streetshift.lifelong.methods.base import Recipe
from streetshift.lifelong.methods.probe import Probe
from streetshift.lifelong.tokens import Encoding
from streetshift.settings.lifelong import AnalyticOptions


class Analytic(Probe[AnalyticOptions]):
    directions: Tensor

    def __init__(self, recipe: Recipe[AnalyticOptions], dimensions: int) -> None:
        super().__init__(recipe, dimensions)
        # The same for every seed and city, so that no statistic depends on the order of arrival.
        shape = (locate(recipe.backbone.name).width, recipe.options.energy_directions)
        self.register_buffer(
            "directions", torch.tensor(np.random.default_rng(0).standard_normal(shape)).float()
        )

    @classmethod
    def encoding(cls, recipe: Recipe[AnalyticOptions]) -> Encoding:
        return Encoding(recipe.backbone.name, recipe.backbone.side, 0, mirrored=recipe.options.mirror)

    def features(self, photos: Sequence[Photo]) -> Tensor:
        views = ["summary", "mirrored_summary"] if self.options.mirror else ["summary"]
        blocks = self.options.blocks
        pooled = [stack_features(photo.features[view][-blocks:] for photo in photos) for view in views]
        energy = torch.stack([self._patch_energy(photo) for photo in photos]).cpu()
        return torch.cat([torch.stack(pooled).mean(dim=0).flatten(1), energy], dim=1)

    def _patch_energy(self, photo: Photo) -> Tensor:
        """Root mean square of the patches along each direction: a sketch of their second moments.

        The mean patch says what a scene is on average. This adds what varies within it.
        """
        patches = functional.normalize(patch_tokens(photo.features["tokens"]).to(self.directions), dim=1)
        return (patches @ self.directions).float().square().mean(dim=0).sqrt()
