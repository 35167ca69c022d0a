"""Saving and restoring a learner between cities. A deployed model has the same format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from streetshift.errors import UserError
from streetshift.lifelong.backbones.locate import locate
from streetshift.lifelong.examples import Examples, Photo
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.lifelong.methods.registry import METHODS
from streetshift.lifelong.tokens import Features, flatten
from streetshift.runtime.store import load_model, save_model
from streetshift.settings.lifelong import BackboneChoice, MethodOptions, Training

KIND = "lifelong"
_BUFFERS = ("rehearsal", "validation")


def save_learner(folder: Path, learner: Learner[Any], facts: Mapping[str, Any], *, standalone: bool) -> None:
    """A standalone model holds its buffer's features. Otherwise they stay in the token cache."""
    tensors = {f"state/{name}": value for name, value in learner.state_dict().items()}
    buffers: dict[str, Examples] = {name: getattr(learner, name) for name in _BUFFERS}
    for name, examples in buffers.items():
        tensors |= {f"{name}/labels": examples.labels, f"{name}/recorded": examples.recorded}
        if standalone:
            tensors |= flatten({f"photos/{photo.sha256}": photo.features for photo in examples.photos})
    recipe = learner.recipe
    description = {
        **facts,
        "method": recipe.method,
        "is_reference": learner.is_reference,
        "cities": learner.cities,
        "trained_parameters": learner.trained_parameters(),
        "backbone": recipe.backbone.model_dump(),
        "backbone_fingerprint": locate(recipe.backbone.name).fingerprint,
        "training": recipe.training.model_dump(),
        "options": recipe.options.model_dump(),
        "kept_photos": {
            name: [[photo.sha256, photo.city] for photo in examples.photos]
            for name, examples in buffers.items()
        },
    }
    save_model(folder, KIND, description, {name: value.cpu().numpy() for name, value in tensors.items()})


def load_learner(folder: Path, cached: Mapping[str, Photo] | None = None) -> Learner[Any]:
    """`cached` supplies the buffer's photos, by SHA-256, for a checkpoint that is not standalone."""
    description, arrays = load_model(folder, KIND)
    groups: dict[str, Features] = {}
    for name, array in arrays.items():
        group, _, field = name.rpartition("/")
        groups.setdefault(group, {})[field] = torch.tensor(array)
    recipe = _recipe(description)
    if locate(recipe.backbone.name).fingerprint != description["backbone_fingerprint"]:
        raise UserError(f"{folder} was trained on other weights than {recipe.backbone.name} now holds.")
    learner = METHODS[recipe.method](recipe, dimensions=groups["rehearsal"]["labels"].shape[1])
    for city in description["cities"]:
        learner.add_city(city)
    learner.load_state_dict(groups["state"])
    for name, kept in description["kept_photos"].items():
        photos = tuple(
            Photo(sha256, city, groups[f"photos/{sha256}"]) if cached is None else cached[sha256]
            for sha256, city in kept
        )
        setattr(learner, name, Examples(photos, groups[name]["labels"], groups[name]["recorded"]))
    return learner


def _recipe(description: Mapping[str, Any]) -> Recipe[Any]:
    options: Any = MethodOptions.model_fields[description["method"]].annotation
    return Recipe(
        description["method"],
        BackboneChoice(**description["backbone"]),
        Training(**description["training"]),
        options(**description["options"]),
    )
