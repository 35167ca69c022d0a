"""Saving and restoring a learner between cities. A deployed model has the same format."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError
from torch import Tensor

from streetshift.errors import UserError
from streetshift.lifelong.data.examples import Examples
from streetshift.lifelong.methods import METHODS
from streetshift.lifelong.methods.base import Learner, Recipe
from streetshift.runtime.files import atomic
from streetshift.runtime.store import Arrays, load_model, save_model
from streetshift.settings.base import Section
from streetshift.settings.lifelong import BackboneChoice, MethodOptions, Training
from streetshift.vision.backbones.locate import FILES, find_again, locate, repository_of
from streetshift.vision.tokens import Photo

Groups = dict[str, dict[str, Tensor]]
Settings = TypeVar("Settings", bound=Section)

KIND = "lifelong"
# Where a model carries its backbone. No name on the Hub starts with a dot.
_OWN_BACKBONE = "./backbone"
_BUFFERS = ("rehearsal", "validation")


def save_learner(folder: Path, learner: Learner[Any], facts: Mapping[str, Any], *, standalone: bool) -> None:
    """A standalone model holds its buffer's features, and its backbone unless the Hub has that."""
    tensors = {f"state/{name}": value for name, value in learner.state_dict().items()}
    buffers: dict[str, Examples] = {name: getattr(learner, name) for name in _BUFFERS}
    for name, examples in buffers.items():
        tensors |= {f"{name}/labels": examples.labels, f"{name}/recorded": examples.recorded}
        if standalone:
            tensors |= photo_tensors(examples.photos)
    recipe = learner.recipe
    pretrained = locate(recipe.backbone.name)
    carried = standalone and not pretrained.on_hub
    name = repository_of(recipe.backbone.name) if pretrained.on_hub else recipe.backbone.name
    description = {
        **facts,
        "method": recipe.method,
        "is_reference": learner.is_reference,
        "cities": learner.cities,
        "trained_parameters": learner.trained_parameters(),
        "backbone": recipe.backbone.model_dump() | {"name": _OWN_BACKBONE if carried else name},
        "backbone_revision": pretrained.revision,
        "backbone_fingerprint": pretrained.fingerprint,
        "training": recipe.training.model_dump(),
        "options": recipe.options.model_dump(),
        "kept_photos": {
            name: [[photo.sha256, photo.city] for photo in examples.photos]
            for name, examples in buffers.items()
        },
    }
    with atomic(folder) as draft:
        save_model(draft, KIND, description, {name: value.cpu().numpy() for name, value in tensors.items()})
        if carried:
            (draft / _OWN_BACKBONE).mkdir()
            for file in FILES:
                shutil.copyfile(pretrained.folder / file, draft / _OWN_BACKBONE / file)


def load_learner(folder: Path, cached: Mapping[str, Photo] | None = None) -> Learner[Any]:
    """`cached` supplies the buffer's photos, by SHA-256, for a checkpoint that is not standalone."""
    description, arrays = load_model(folder, KIND)
    groups, recipe = grouped(arrays), _recipe(description, folder)
    backbone = recipe.backbone.model_copy(update={"name": _backbone_of(description, folder, cached is None)})
    recipe = replace(recipe, backbone=backbone)
    learner = METHODS[recipe.method](recipe, dimensions=groups["rehearsal"]["labels"].shape[1])
    for city in description["cities"]:
        learner.add_city(city)
    try:
        learner.load_state_dict(groups["state"])
    except (RuntimeError, KeyError) as error:
        raise _outdated(folder, f"its weights do not fit {recipe.method}") from error
    for name, kept in description["kept_photos"].items():
        photos = saved_photos(kept, groups) if cached is None else tuple(cached[sha256] for sha256, _ in kept)
        setattr(learner, name, Examples(photos, groups[name]["labels"], groups[name]["recorded"]))
    return learner


def photo_tensors(photos: Iterable[Photo]) -> dict[str, Tensor]:
    """In float16, which holds any cached value exactly. NumPy has no bfloat16."""
    return {f"photos/{p.sha256}/{field}": x.cpu().half() for p in photos for field, x in p.features.items()}


def grouped(arrays: Arrays) -> Groups:
    """Arrays named `<group>/<field>`, as tensors on the same memory."""
    groups: Groups = {}
    for name, array in arrays.items():
        group, _, field = name.rpartition("/")
        groups.setdefault(group, {})[field] = torch.from_numpy(array)
    return groups


def saved_photos(identities: Iterable[Sequence[str]], groups: Groups) -> tuple[Photo, ...]:
    return tuple(Photo(sha256, city, groups[f"photos/{sha256}"]) for sha256, city in identities)


def saved_settings(section: type[Settings], values: object, folder: Path) -> Settings:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"])) or "its settings"
        raise _outdated(folder, f"{name}: {problem['msg']}") from error


def _recipe(description: Mapping[str, Any], folder: Path) -> Recipe[Any]:
    if (method := description["method"]) not in METHODS:
        raise _outdated(folder, f"there is no method {method}")
    options: Any = MethodOptions.model_fields[method].annotation
    return Recipe(
        method,
        saved_settings(BackboneChoice, description["backbone"], folder),
        saved_settings(Training, description["training"], folder),
        saved_settings(options, description["options"], folder),
    )


def _backbone_of(description: Mapping[str, Any], folder: Path, standalone: bool) -> str:
    """A name for the weights that the model was trained on, whatever has become of their own name."""
    name, fingerprint = description["backbone"]["name"], description["backbone_fingerprint"]
    if standalone and name == _OWN_BACKBONE:
        if not (own := (folder / name).absolute()).is_dir():
            raise UserError(f"{folder} is damaged: its backbone folder is missing. Copy it again, whole.")
        if not locate(str(own)).has_fingerprint(fingerprint):
            raise UserError(f"{folder} is damaged: its backbone folder has changed. Copy it again, whole.")
        return str(own)
    # Version 1 did not record it.
    revision = description.get("backbone_revision")
    if found := find_again(name, revision, fingerprint):
        return found
    download = f"hf download {name} {' '.join(FILES)} --revision {revision or 'COMMIT'}"
    which = "" if revision else ", with the last COMMIT in its history from before the model was made"
    remedy = "Put them back" if Path(name).is_dir() else f"Fetch them with `{download}`{which}"
    raise UserError(
        f"{folder} was trained on other weights than {name} now holds. {remedy}, or fit it again."
    )


def _outdated(folder: Path, cause: str) -> UserError:
    return UserError(
        f"{folder} was saved by another version of streetshift ({cause}). Fit it again, or use that version."
    )
